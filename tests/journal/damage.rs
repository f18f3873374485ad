//! The reader against every cut, every flipped byte, and seeded noise.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use holdfast::journal::{Durability, Journal, JournalError, Snapshot, salvage};
use holdfast::store::{Change, Store};
use tempfile::{TempDir, tempdir};

use crate::opening::refusal;
use crate::{change, notes, put, segment};

type Notes = BTreeMap<String, String>;

/// A short journal with every kind of line.
pub struct Sample {
    pub folder: TempDir,
    pub file: PathBuf,
    /// The segment as a crash would leave it, and as closing left it, with no filler.
    pub crashed: Vec<u8>,
    pub closed: Vec<u8>,
    /// Where each batch ends, and the records by then.
    batches: Vec<(usize, Notes)>,
}

impl Sample {
    pub fn new() -> Self {
        let folder = tempdir().unwrap();
        let journal = Journal::open(&folder).unwrap();
        let file = segment(&folder);
        let text = || [fs::read(&file).unwrap().trim_ascii_end(), b"\n"].concat();
        let (state, data) = ("next".into(), Some("\"é\"\n".into()));
        let mut batches = Vec::new();
        for batch in [
            Vec::new(),
            [put(1, "one"), put(2, "(two:\"2\")")].concat(),
            change(1, Change::Update { state, data }),
            [change(2, Change::Remove), put(3, "three")].concat(),
        ] {
            journal.write(batch).unwrap();
            batches.push((text().len(), notes(&journal)));
        }
        let crashed = text();
        drop(journal);
        let closed = text();
        Self {
            folder,
            file,
            crashed,
            closed,
            batches,
        }
    }

    /// Puts `bytes` in place of the segment.
    pub fn store(&self, bytes: &[u8]) {
        // Truncating to nothing would make some file systems flush, and the tests slow.
        let mut file = fs::File::options().write(true).open(&self.file).unwrap();
        std::io::Write::write_all(&mut file, bytes).unwrap();
        file.set_len(bytes.len() as u64).unwrap();
    }

    /// The records and whether a tail was reported, or else the line that is damaged.
    fn read(&self, bytes: &[u8]) -> Result<(Notes, bool), u64> {
        self.store(bytes);
        match Snapshot::of(&self.folder) {
            Ok(snapshot) => Ok((notes(&snapshot), snapshot.torn_tail().is_some())),
            Err(JournalError::Damaged { file, line, .. }) if file == self.file => Err(line),
            Err(JournalError::NewerFormat { .. }) => Err(1),
            Err(other) => panic!("{other}"),
        }
    }

    /// The records of the whole batches that end by `offset`.
    fn until(&self, offset: usize) -> Option<Notes> {
        let last = self.batches.iter().rfind(|(end, _)| *end <= offset);
        last.map(|(_, notes)| notes.clone())
    }
}

fn line_of(bytes: &[u8], offset: usize) -> u64 {
    bytes[..offset].iter().filter(|&&b| b == b'\n').count() as u64 + 1
}

#[test]
fn a_cut_at_any_byte_gives_the_whole_batches_before_it() {
    let sample = Sample::new();
    for cut in 0..=sample.closed.len() {
        for padding in [&b""[..], &[0; 40], &[b'\n'; 40]] {
            let bytes = [&sample.closed[..cut], padding].concat();
            // Padding with newlines mends a cut just before one.
            let same = bytes.iter().zip(&sample.closed).take_while(|(a, b)| a == b);
            let cut = same.count();
            let whole = cut == sample.closed.len() || sample.batches.iter().any(|b| b.0 == cut);
            let expected = sample.until(cut).map(|notes| (notes, !whole));
            assert_eq!(sample.read(&bytes).ok(), expected, "cut at {cut}");
        }
    }
}

#[test]
fn a_flip_of_any_bit_is_refused_by_line_unless_nothing_vouches_for_that_line() {
    let sample = Sample::new();
    let last_batch = sample.batches[sample.batches.len() - 2].0;
    for (bytes, vouched) in [
        (&sample.closed, sample.crashed.len()),
        (&sample.crashed, last_batch),
    ] {
        for offset in 0..bytes.len() {
            let bits = (0..8).map(|bit| bytes[offset] ^ (1 << bit));
            for value in bits
                .chain([0, b'\n'])
                .filter(|&value| value != bytes[offset])
            {
                let mut bytes = bytes.clone();
                bytes[offset] = value;
                let expected = match offset < vouched {
                    true => Err(line_of(&bytes, offset)),
                    false => Ok((sample.until(vouched).unwrap(), true)),
                };
                assert_eq!(sample.read(&bytes), expected, "{value} at {offset}");
            }
        }
    }
}

#[test]
fn noise_never_gives_records_that_were_not_there_together() {
    let sample = Sample::new();
    let rounds = std::env::var("FUZZ_ROUNDS").map_or(5000, |n| n.parse().expect("FUZZ_ROUNDS"));
    for seed in 0..rounds {
        let (mut rng, mut bytes) = (fastrand::Rng::with_seed(seed), sample.closed.clone());
        for _ in 0..rng.usize(1..4) {
            let mut stretch = |length: usize| {
                let start = rng.usize(..=length);
                start..(start + rng.usize(..200)).min(length)
            };
            let (target, source) = (stretch(bytes.len()), stretch(sample.closed.len()));
            let noise = match rng.u8(..4) {
                0 => sample.closed[source].to_vec(),
                1 => source.map(|_| rng.u8(..)).collect(),
                2 => vec![[0, b'\n'][rng.usize(..2)]; target.len()],
                _ => Vec::new(),
            };
            bytes.splice(target, noise);
        }
        if let Ok((found, _)) = sample.read(&bytes) {
            let same = bytes.iter().zip(&sample.closed).take_while(|(a, b)| a == b);
            assert_eq!(Some(found), sample.until(same.count()), "seed {seed}");
        }
        if seed % 100 == 0 {
            let rescued = tempdir().unwrap();
            let kept = salvage(&sample.folder, &rescued).map_or(0, |report| report.kept);
            assert_eq!(notes(&Journal::open(&rescued).unwrap()).len(), kept);
        }
    }
}

#[test]
fn a_torn_tail_is_set_aside_and_reported_once() {
    let sample = Sample::new();
    let (start, cut) = (sample.batches[2].0, sample.crashed.len() - 5);
    sample.store(&sample.crashed[..cut]);
    let journal = Journal::open(&sample.folder).unwrap();
    assert_eq!(Some(notes(&journal)), sample.until(cut));
    let torn = journal.torn_tail().unwrap().clone();
    assert_eq!(
        (&torn.file, torn.line),
        (&sample.file, line_of(&sample.crashed, start))
    );
    assert_eq!(
        fs::read(torn.kept_in.unwrap()).unwrap(),
        sample.crashed[start..cut]
    );
    drop(journal);
    assert_eq!(Journal::open(&sample.folder).unwrap().torn_tail(), None);
}

#[test]
fn damage_is_refused_with_its_file_and_line_and_nothing_is_changed() {
    let sample = Sample::new();
    let edited = String::from_utf8(sample.closed.clone())
        .unwrap()
        .replace("one", "owe");
    sample.store(edited.as_bytes());
    let message = refusal(sample.folder.path()).to_string();
    assert!(
        message.contains(&format!("line 3 of {:?}", sample.file)),
        "{message}"
    );
    assert!(!message.contains("owe"), "{message}");
}

#[test]
fn a_clean_close_vouches_for_writes_that_waited_for_no_sync() {
    let folder = tempdir().unwrap();
    let journal = Journal::open_with(&folder, Durability::ProcessCrash).unwrap();
    for (id, data) in [(1, "first"), (2, "second"), (3, "third")] {
        journal.write(put(id, data)).unwrap();
    }
    drop(journal);
    let text = fs::read_to_string(segment(&folder)).unwrap();
    fs::write(segment(&folder), text.replace("second", "SECOND")).unwrap();
    let error = Journal::open(&folder).unwrap_err();
    assert!(
        matches!(error, JournalError::Damaged { line: 5, .. }),
        "{error}"
    );
}
