use std::collections::BTreeMap;
use std::fs;
use std::sync::mpsc;
use std::time::Instant;

use holdfast::journal::{Durability, Journal, Snapshot};
use holdfast::store::{Change, Record, Store};
use tempfile::tempdir;

use crate::common::{PATIENCE, next};
use crate::{change, files, key, notes, put, sealed, segment};

#[test]
fn the_file_is_as_the_format_describes_it() {
    let folder = tempdir().unwrap();
    let journal = Journal::open(&folder).unwrap();
    let update = |data: Option<&str>| {
        let (state, data) = ("next".into(), data.map(Into::into));
        change(1, Change::Update { state, data })
    };
    journal.write(put(1, r#"(name:"Zoë")"#)).unwrap();
    let rest = [
        update(None),
        update(Some("a\n\x1b")),
        change(1, Change::Remove),
    ];
    journal.write(rest.concat()).unwrap();
    drop(journal);

    let (mut expected, mut synced) = (String::new(), 0);
    for body in [
        "Journal(format: 1, segment: 1)",
        "Commit",
        r##"Put(space: "notes", id: "1", head: "head", state: "state", data: r#"(name:"Zoë")"#)"##,
        "Commit",
        r#"Update(space: "notes", id: "1", state: "next")"#,
        r#"Update(space: "notes", id: "1", state: "next", data: Some("a\n\u{1b}"))"#,
        r#"Remove(space: "notes", id: "1")"#,
        "Commit",
        "Closed",
        "Commit",
    ] {
        if body == "Commit" {
            expected += &sealed(&format!("Commit(synced: {synced})"), expected.len());
            synced = expected.len();
        } else {
            expected += &sealed(body, expected.len());
        }
    }
    let text = fs::read_to_string(segment(&folder)).unwrap();
    assert_eq!(text.trim_end(), expected.trim_end());
}

#[test]
fn any_text_stays_on_its_line_as_valid_ron_and_reads_back() {
    let pieces = [
        "\"", "#", "\\", "\n", "\r", "\0", "r", ")", " // ", "é", "\u{9b}", "/*",
    ];
    let mut rng = fastrand::Rng::with_seed(1);
    let folder = tempdir().unwrap();
    let journal = Journal::open(&folder).unwrap();
    let mut text = |_| String::from_iter((0..rng.usize(..6)).map(|_| rng.choice(pieces).unwrap()));
    let texts: Vec<_> = (0..3000).map(&mut text).collect();
    journal
        .write(texts.iter().flat_map(|text| put(text, text)).collect())
        .unwrap();

    let file = fs::read_to_string(segment(&folder)).unwrap();
    assert_eq!(file.trim_end().lines().count(), texts.len() + 3);
    for line in file.trim_end().lines() {
        assert!(!line.contains(char::is_control), "{line:?}");
        ron::from_str::<ron::Value>(&format!("{line}\n")).unwrap();
    }
    let expected = texts.into_iter().map(|text| (text.clone(), text));
    assert!(notes(&Snapshot::of(&folder).unwrap()) == expected.collect());
}

#[test]
fn a_write_takes_one_sync_and_a_lazy_write_rides_on_the_next() {
    let folder = tempdir().unwrap();
    let journal = Journal::open(&folder).unwrap();
    (0..10).for_each(|id| journal.write(put(id, "x")).unwrap());
    journal.write(Vec::new()).unwrap();
    assert_eq!(journal.stats().syncs, 10);
    for id in 10..110 {
        journal.write_lazily(put(id, "lazy")).unwrap();
    }
    journal.write(put(0, "x")).unwrap();
    assert!(journal.stats().syncs < 20, "{:?}", journal.stats());
    assert_eq!(notes(&Snapshot::of(&folder).unwrap()).len(), 110);
}

#[test]
fn a_lazy_write_is_flushed_when_nothing_follows() {
    let folder = tempdir().unwrap();
    let journal = Journal::open(&folder).unwrap();
    for round in 1..=2 {
        journal.write_lazily(put(round, "lazy")).unwrap();
        let start = Instant::now();
        while journal.stats().syncs < round {
            assert!(start.elapsed() < PATIENCE);
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        assert_eq!(notes(&Snapshot::of(&folder).unwrap()).len() as u64, round);
    }
}

#[test]
fn batches_that_wait_together_share_one_sync_and_a_completion_may_panic() {
    let folder = tempdir().unwrap();
    let journal = Journal::open(&folder).unwrap();
    let ((tell, told), (release, held)) = (mpsc::channel(), mpsc::channel());
    let first = tell.clone();
    let hold_the_writer = move |ended| {
        first.send(ended).unwrap();
        next::<()>(&held);
        panic!("a completion panics");
    };
    journal.submit(put(0, "x"), Box::new(hold_the_writer));
    next(&told).unwrap();
    for id in 1..=1000 {
        let tell = tell.clone();
        journal.submit(put(id, "x"), Box::new(move |e| tell.send(e).unwrap()));
    }
    assert_eq!(notes(&journal).len(), 1, "nothing shows before its sync");
    release.send(()).unwrap();
    (1..=1000).for_each(|_| next(&told).unwrap());
    assert_eq!((notes(&journal).len(), journal.stats().syncs), (1001, 2));
}

#[test]
fn the_size_follows_the_live_records_and_not_the_history() {
    let folder = tempdir().unwrap();
    let journal = Journal::open_with(&folder, Durability::ProcessCrash).unwrap();
    let size = || fs::metadata(segment(&folder)).unwrap().len();
    journal.write(put("kept", "all along")).unwrap();
    for id in 0..400 {
        journal.write(put(id, &"x".repeat(50_000))).unwrap();
        journal.write(change(id, Change::Remove)).unwrap();
    }
    assert!(fs::metadata(Snapshot::of(&folder).unwrap().file()).map_or(0, |m| m.len()) < 6 << 20);
    assert_eq!(journal.stats().syncs, 0);
    drop(journal);
    assert!(size() < 200_000, "{}", size());
    assert_eq!(notes(&Journal::open(&folder).unwrap())["kept"], "all along");
}

#[test]
fn after_a_write_of_any_length_the_file_holds_its_lines_and_then_only_filler() {
    let folder = tempdir().unwrap();
    let mut rng = fastrand::Rng::with_seed(1);
    let mut expected = BTreeMap::new();
    for round in 0..2 {
        let journal = Journal::open(&folder).unwrap();
        for id in 0..60 {
            let longest = [40, 4096, 9000, 1_200_000][if id % 20 == 9 { 3 } else { id % 3 }];
            let text = "x".repeat(longest - rng.usize(..longest.min(400)));
            journal.write(put(id % 7, &text)).unwrap();
            expected.insert((id % 7).to_string(), text);
            let stored = Snapshot::of(&folder).unwrap();
            assert!(notes(&stored) == expected && stored.torn_tail().is_none());
        }
        for id in 10..40 {
            let long = "y".repeat(100_000);
            journal.write(put(id + 100 * round, &long)).unwrap();
            expected.insert((id + 100 * round).to_string(), long);
        }
        drop(journal);
        assert!(!fs::read(segment(&folder)).unwrap().contains(&0));
    }
}

#[test]
fn a_busy_journal_reuses_its_last_file_with_nothing_left_over_and_an_idle_one_gives_it_up() {
    let folder = tempdir().unwrap();
    let journal = Journal::open(&folder).unwrap();
    let spare = folder.path().join("journal.new");
    let (mut count, mut kept) = (0, false);
    while journal.stats().compactions < 4 || !kept {
        count += 1;
        let before = journal.stats().compactions;
        journal.write(put("a", &format!("{count:>50000}"))).unwrap();
        kept |= spare.exists();
        if journal.stats().compactions > before {
            let stored = Snapshot::of(&folder).unwrap();
            assert_eq!(notes(&stored)["a"].trim(), count.to_string());
            assert_eq!(stored.torn_tail(), None);
        }
        assert!(count < 2000, "no file was kept");
    }
    let size = || files(&folder).values().map(Vec::len).sum::<usize>();
    let started = Instant::now();
    while spare.exists() || size() > 1 << 20 {
        assert!(started.elapsed() < PATIENCE, "{} bytes", size());
        std::thread::yield_now();
    }
}

#[test]
fn records_that_grow_when_escaped_do_not_make_every_write_compact() {
    let folder = tempdir().unwrap();
    let journal = Journal::open(&folder).unwrap();
    journal
        .write(put("escapes", &"\x1b".repeat(1 << 20)))
        .unwrap();
    (0..50).for_each(|id| journal.write(put(id, "x")).unwrap());
    assert!(journal.stats().compactions <= 1, "{:?}", journal.stats());
}

#[test]
fn the_reserve_covers_a_record_from_the_moment_that_it_is_acknowledged() {
    let folder = tempdir().unwrap();
    let journal = Journal::open(&folder).unwrap();
    journal.write(put(1, &"x".repeat(100_000))).unwrap();
    let text = fs::read_to_string(segment(&folder)).unwrap();
    let room = text.len() - text.trim_end().len();
    assert!(room > 800_000, "{room}");
}

#[test]
fn a_backlog_keeps_every_record_exactly_through_changes_compaction_and_reopening() {
    let folder = tempdir().unwrap();
    let journal = Journal::open_with(&folder, Durability::ProcessCrash).unwrap();
    let (mut rng, mut expected) = (fastrand::Rng::with_seed(2), BTreeMap::new());
    let text = |rng: &mut fastrand::Rng| {
        let length = if rng.u8(..50) == 0 {
            rng.usize(..1500)
        } else {
            rng.usize(..20)
        };
        ["x", "é\0"][rng.usize(..2)].repeat(length)
    };
    for round in 0..60_000 {
        let id = format!("é{}", rng.u32(..9000));
        let next = match rng.u8(..10) {
            _ if round > 45_000 => Change::Remove,
            0 => Change::Remove,
            1..4 => Change::Update {
                state: text(&mut rng).into(),
                data: rng.bool().then(|| text(&mut rng).into()),
            },
            _ => Change::Put(Record::new(text(&mut rng), text(&mut rng), text(&mut rng))),
        };
        let after = next.clone().apply(expected.remove(&key(&id)));
        journal.write(change(&id, next)).unwrap();
        assert_eq!(journal.read(&key(&id)).unwrap(), after);
        expected.extend(after.map(|record| (key(&id), record)));
        if round == 45_000 {
            let stored = Snapshot::of(&folder).unwrap().list("notes").unwrap();
            assert!(stored.len() > 6000 && journal.stats().compactions > 0);
            assert!(stored.len() == expected.len() && BTreeMap::from_iter(stored) == expected);
        }
    }
    drop(journal);
    let stored = Journal::open(&folder).unwrap().list("notes").unwrap();
    assert!(BTreeMap::from_iter(stored) == expected);
}
