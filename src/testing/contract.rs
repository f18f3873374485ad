//! The checks that every store must pass.

use std::collections::BTreeMap;
use std::sync::mpsc;
use std::time::Duration;

use crate::error::catch;
use crate::store::{
    Change, Key, MAX_KEY_BYTES, MAX_RECORD_BYTES, Reason, Record, Store, StoreError,
    StoreErrorKind, Write,
};

/// How long a completion may take before the store counts as hung.
const PATIENCE: Duration = Duration::from_secs(120);
const THREADS: usize = 4;

/// Text that breaks a store which pastes it into a query, a line or a path, or which tidies it.
const HOSTILE: &[&str] = &[
    "",
    " ",
    "a",
    "A",
    "a ",
    "a%",
    "a_",
    "1",
    "01",
    "nul\0inside",
    "two\nlines\r\n",
    "'); DROP TABLE records; --",
    "\"quoted\" \\ \"# r#\" \"## \\u{0}",
    ")] // 00000000",
    "/* open",
    "../../outside",
    "\u{1b}[2J\u{7f}\u{85}\u{2028}\u{feff}",
    "\u{e9}",
    "e\u{301}",
    "🦀",
];

/// A rule in words, and its check. The check keeps to spaces whose names start with the given one.
type Rule = (&'static str, fn(&dyn Store, &str) -> Checked);
type Checked = Result<(), StoreError>;

const RULES: &[Rule] = &[
    ("a put, an update and a removal change one record", changes),
    ("a batch is applied in order", order),
    ("lists and spaces show what is there, and no more", listing),
    ("any text is kept exactly", hostile_text),
    ("a batch past a size limit is refused whole", limits),
    ("no reader sees part of a batch", isolation),
    ("a submitted batch completes, and then shows", submitting),
    ("a lazy write shows at once and is not overtaken", laziness),
    ("a claim is held until its last clone is dropped", claiming),
    ("a used key cannot be started anew", claiming_new),
    ("one of many threads holds a key at a time", contention),
];

/// Checks an empty store against the contract of [`Store`], and leaves records in it.
///
/// For a store that outlasts its process, use [`check_durable_store`].
///
/// ```
/// holdfast::testing::check_store(&holdfast::store::MemoryStore::new());
/// ```
///
/// # Panics
///
/// If the store breaks a rule. The message names the rule.
pub fn check_store(store: &impl Store) {
    enforce("the store starts empty", || {
        assert_eq!(store.spaces()?, [""; 0]);
        Ok(())
    });
    for (number, (rule, check)) in RULES.iter().enumerate() {
        enforce(rule, || check(store, &format!("rule {number}:")));
    }
}

/// Does all that [`check_store`] does, and checks that records outlast the store and claims do not.
///
/// Each call of `open` opens the same store, which starts empty. The store from one call is dropped
/// before the next. No check can tell whether a store syncs to disk: that is up to its author.
///
/// # Panics
///
/// If the store breaks a rule. The message names the rule.
pub fn check_durable_store<S: Store>(mut open: impl FnMut() -> S) {
    let mut store = open();
    check_store(&store);
    enforce("records outlast the store, and claims do not", || {
        let key = Key::new("reopened", "1");
        for change in [put("first"), update("second", None), Change::Remove] {
            let (claim, _) = store.claim(&key)?.expect("the key is free");
            store.write(vec![Write::claimed(&claim, change, Reason::Step)])?;
            let before = contents(&store)?;
            drop((claim, store));
            store = open();
            assert!(contents(&store)? == before, "the records differ");
        }
        Ok(())
    });
}

fn enforce(rule: &str, check: impl FnOnce() -> Checked) {
    let why = match catch(check) {
        Ok(Ok(())) => return,
        Ok(Err(error)) => error.to_string(),
        Err(panic) => panic.message().to_owned(),
    };
    panic!("the store breaks the rule that {rule}: {why}");
}

fn record(text: &str) -> Record {
    Record::new(text, text, text)
}

fn put(text: &str) -> Change {
    Change::Put(record(text))
}

fn update(state: &str, data: Option<&str>) -> Change {
    Change::Update {
        state: state.into(),
        data: data.map(Into::into),
    }
}

fn batch<const N: usize>(key: &Key, changes: [Change; N]) -> Vec<Write> {
    let write = |change| Write::new(key.clone(), change, Reason::Step);
    changes.map(write).into()
}

fn listed(store: &dyn Store, space: &str) -> Result<Vec<(Key, Record)>, StoreError> {
    let mut records = store.list(space)?;
    records.sort_by(|a, b| a.0.cmp(&b.0));
    Ok(records)
}

fn contents(store: &dyn Store) -> Result<BTreeMap<Key, Record>, StoreError> {
    let mut all = BTreeMap::new();
    for space in store.spaces()? {
        all.extend(store.list(&space)?);
    }
    Ok(all)
}

/// Runs `work` on several threads at once, giving each its number.
fn together(work: impl Fn(usize) -> Checked + Sync) -> Checked {
    std::thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = (0..THREADS).map(|n| scope.spawn(move || work(n))).collect();
        threads.into_iter().try_for_each(|thread| {
            let ended = thread.join();
            ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    })
}

fn changes(store: &dyn Store, space: &str) -> Checked {
    let key = Key::new(space, "1");
    let some = |head, state, data| Some(Record::new(head, state, data));
    for (change, after) in [
        (Change::Remove, None),
        (update("no record", Some("to update")), None),
        (Change::Put(Record::new("h", "s", "d")), some("h", "s", "d")),
        (update("s2", None), some("h", "s2", "d")),
        (update("s3", Some("d3")), some("h", "s3", "d3")),
        (update("", Some("")), some("h", "", "")),
        (put("new"), some("new", "new", "new")),
        (Change::Remove, None),
    ] {
        store.write(batch(&key, [change.clone()]))?;
        assert_eq!(store.read(&key)?, after, "after {change:?}");
    }
    store.write(Vec::new())
}

fn order(store: &dyn Store, space: &str) -> Checked {
    let key = Key::new(space, "1");
    let updates = [put("a"), update("b", Some("b")), update("c", None)];
    store.write(batch(&key, updates))?;
    assert_eq!(store.read(&key)?, Some(Record::new("a", "c", "b")));
    store.write(batch(&key, [Change::Remove, put("d")]))?;
    assert_eq!(store.read(&key)?, Some(record("d")));
    store.write(batch(&key, [put("e"), Change::Remove, update("f", None)]))?;
    assert_eq!(store.read(&key)?, None);
    Ok(())
}

fn listing(store: &dyn Store, space: &str) -> Checked {
    let entry = |n| (Key::new(space, format!("{n:03}")), record(&format!("{n}")));
    let entries: Vec<_> = (0..300).map(entry).collect();
    let write = |(key, record)| Write::new(key, Change::Put(record), Reason::Start);
    store.write(entries.iter().cloned().map(write).collect())?;
    let neighbour = Key::new(format!("{space}more"), "000");
    store.write(batch(&neighbour, [put("apart")]))?;
    assert!(listed(store, space)? == entries, "the list differs");

    let mentions = |space: &str| Ok(store.spaces()?.iter().filter(|s| *s == space).count());
    assert_eq!((mentions(space)?, mentions(&neighbour.space)?), (1, 1));
    store.write(batch(&neighbour, [Change::Remove]))?;
    assert_eq!(store.list(&neighbour.space)?, []);
    mentions(&neighbour.space).map(|count| assert_eq!(count, 0, "an empty space is named"))
}

fn hostile_text(store: &dyn Store, space: &str) -> Checked {
    let keys = |text: &str| {
        [
            Key::new(space, text),
            Key::new(format!("{space}+{text}"), ""),
        ]
    };
    for text in HOSTILE {
        let [by_id, by_space] = keys(text);
        let mut writes = batch(&by_id, [put(text)]);
        writes.extend(batch(&by_space, [put("x"), update(text, Some(text))]));
        store.write(writes)?;
    }
    let spaces = store.spaces()?;
    for &text in HOSTILE {
        let [by_id, by_space] = keys(text);
        let (_claim, found) = store.claim(&by_id)?.expect("the key is free");
        assert_eq!(found, Some(record(text)));
        assert!(spaces.contains(&by_space.space.to_string()), "{text:?}");
        let list = store.list(&by_space.space)?;
        assert_eq!(list, [(by_space, Record::new("x", text, text))]);
    }
    Ok(())
}

fn limits(store: &dyn Store, space: &str) -> Checked {
    // Random letters, since a database may accept a long key only while it compresses well.
    let mut random = fastrand::Rng::with_seed(1);
    let mut letters = |count| -> String { (0..count).map(|_| random.alphanumeric()).collect() };
    let longest = Key::new(
        format!("{space}{}", letters(MAX_KEY_BYTES - space.len())),
        letters(MAX_KEY_BYTES),
    );
    let large = Record::new("", "", letters(1024).repeat(2048));
    store.write(batch(&longest, [Change::Put(large.clone())]))?;
    assert_eq!(store.read(&longest)?, Some(large));
    store.write(batch(&longest, [put("small again")]))?;

    let (key, long) = (Key::new(space, "1"), letters(MAX_KEY_BYTES + 1));
    let huge = Record::new("h", "", "x".repeat(MAX_RECORD_BYTES));
    for excess in [
        batch(&Key::new(space, &*long), [put("x")]),
        batch(&Key::new(&*long, "1"), [put("x")]),
        batch(&key, [Change::Put(huge)]),
    ] {
        let writes = [batch(&key, [put("x")]), excess].concat();
        let (done, submitted) = mpsc::channel();
        store.submit(writes.clone(), Box::new(move |end| drop(done.send(end))));
        let submitted = submitted.recv_timeout(PATIENCE).expect("a completion");
        for ended in [submitted, store.write(writes)] {
            assert_eq!(ended.map_err(|e| e.kind()), Err(StoreErrorKind::TooLarge));
        }
        assert_eq!(store.read(&key)?, None, "part of the batch was applied");
    }
    Ok(())
}

fn isolation(store: &dyn Store, space: &str) -> Checked {
    together(|thread| {
        for round in 0..25 {
            let text = format!("{thread} {round}");
            let write = |id| Write::new(Key::new(space, id), put(&text), Reason::Step);
            store.write(["a", "b", "c"].map(write).into())?;
            let seen = store.list(space)?;
            let whole = seen.len() == 3 && seen.iter().all(|(_, record)| *record == seen[0].1);
            assert!(whole, "saw {seen:?}");
        }
        Ok(())
    })
}

fn submitting(store: &dyn Store, space: &str) -> Checked {
    let key = |n: usize| Key::new(space, n.to_string());
    let (done, completions) = mpsc::channel();
    for n in 0..50 {
        let (done, writes) = (done.clone(), batch(&key(n), [put("x")]));
        store.submit(writes, Box::new(move |end| drop(done.send((n, end)))));
    }
    drop(done);
    for _ in 0..50 {
        let (n, ended) = completions.recv_timeout(PATIENCE).expect("a completion");
        ended?;
        assert_eq!(store.read(&key(n))?, Some(record("x")));
    }
    Ok(())
}

fn laziness(store: &dyn Store, space: &str) -> Checked {
    let key = Key::new(space, "1");
    for _ in 0..5 {
        store.write(batch(&key, [put("old")]))?;
        let (claim, _) = store.claim(&key)?.expect("the key is free");
        store.write_lazily(vec![Write::claimed(&claim, Change::Remove, Reason::End)])?;
        drop(claim);
        assert_eq!((store.read(&key)?, store.list(space)?), (None, vec![]));
        let (claim, found) = store.claim(&key)?.expect("a lazy write keeps no claim");
        assert_eq!(found, None);
        store.write(vec![Write::claimed(&claim, put("new"), Reason::Start)])?;
        assert_eq!(store.read(&key)?, Some(record("new")));
    }
    Ok(())
}

fn claiming(store: &dyn Store, space: &str) -> Checked {
    let (key, other) = (Key::new(space, "1"), Key::new(space, "2"));
    store.write(batch(&other, [put("other")]))?;
    let (claim, found) = store.claim(&key)?.expect("the key is free");
    assert_eq!((claim.key(), claim.is_lost(), found), (&key, false, None));
    assert_eq!(store.read(&key)?, None, "a claim alone shows as a record");
    assert!(store.claim(&key)?.is_none(), "claimed twice");
    for change in [put("a"), Change::Remove, put("b")] {
        store.write(vec![Write::claimed(&claim, change, Reason::Step)])?;
        assert!(store.claim(&key)?.is_none(), "a write ended the claim");
    }
    let clone = claim.clone();
    drop(claim);
    assert!(store.claim(&key)?.is_none(), "a clone does not hold");
    assert_eq!(store.unclaimed(space)?, [other]);
    drop(clone);
    let (_claim, found) = store.claim(&key)?.expect("the key is free again");
    assert_eq!(found, Some(record("b")));
    Ok(())
}

fn claiming_new(store: &dyn Store, space: &str) -> Checked {
    let key = Key::new(space, "1");
    let start = |text| match store.claim_new(&key)? {
        None => Ok(None),
        Some(claim) => match store.write(vec![Write::claimed(&claim, put(text), Reason::Start)]) {
            Err(error) if error.kind() == StoreErrorKind::Lost => Ok(None),
            written => written.map(|()| Some(claim)),
        },
    };
    let claim = start("first")?.expect("an unused key can be started");
    assert!(start("while held")?.is_none(), "started twice");
    drop(claim);
    assert!(start("while stored")?.is_none(), "started twice");
    assert_eq!(store.read(&key)?, Some(record("first")));
    Ok(())
}

fn contention(store: &dyn Store, space: &str) -> Checked {
    let key = Key::new(space, "counter");
    store.write(batch(&key, [put("")]))?;
    let (counted, wins) = mpsc::channel();
    together(|_| {
        for _ in 0..25 {
            if let Some((claim, found)) = store.claim(&key)? {
                let tally = format!("{}|", found.expect("the counter").state);
                let change = update(&tally, None);
                store.write(vec![Write::claimed(&claim, change, Reason::Step)])?;
                counted.send(()).expect("the receiver outlives the threads");
            }
        }
        Ok(())
    })?;
    let tally = store.read(&key)?.expect("the counter").state;
    assert_eq!(tally.len(), wins.try_iter().count(), "updates were lost");
    Ok(())
}
