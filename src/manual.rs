//! The manual's pages, so that their examples run as doc tests.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {$(
        #[doc = include_str!(concat!("../", $path))]
        mod $name {}
    )*};
}

pages! {
    readme: "README.md",
    breaker: "docs/breaker.md",
    durable_jobs: "docs/durable-jobs.md",
    files: "docs/files.md",
    journal: "docs/journal.md",
    long_runs: "docs/long-runs.md",
    many_machines: "docs/many-machines.md",
    sagas: "docs/sagas.md",
    scheduler: "docs/scheduler.md",
    sqlite: "docs/sqlite.md",
    stores: "docs/stores.md",
    testing: "docs/testing.md",
    threads: "docs/threads.md",
    transactions: "docs/transactions.md",
    unit_of_work: "docs/unit-of-work.md",
}
