use holdfast::store::MemoryStore;
use holdfast::testing::check_store;

#[test]
fn the_memory_store_keeps_the_contract() {
    check_store(&MemoryStore::new());
}

#[test]
fn the_journal_keeps_the_contract() {
    let folder = tempfile::tempdir().unwrap();
    holdfast::testing::check_durable_store(|| holdfast::Journal::open(&folder).unwrap());
}
