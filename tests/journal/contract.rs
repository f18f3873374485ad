use std::panic::{AssertUnwindSafe, catch_unwind};

use holdfast::journal::{Durability, Journal};
use holdfast::store::{
    Change, Claim, Claims, Completion, Key, MemoryStore, Record, Store, StoreError, Write,
};
use holdfast::testing::{check_durable_store, check_store};

use crate::json_store::JsonStore;

#[test]
fn the_memory_store_keeps_the_contract() {
    check_store(&MemoryStore::new());
}

#[test]
fn the_journal_keeps_the_contract_at_either_durability() {
    for durability in [Durability::PowerLoss, Durability::ProcessCrash] {
        let folder = tempfile::tempdir().unwrap();
        check_durable_store(|| Journal::open_with(&folder, durability).unwrap());
    }
}

#[test]
fn the_store_that_the_manual_shows_keeps_the_contract() {
    let folder = tempfile::tempdir().unwrap();
    check_durable_store(|| JsonStore::open(folder.path()).unwrap());
    let manual = include_str!("../../docs/stores.md");
    assert!(manual.contains(include_str!("json_store.rs")));
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Flaw {
    UpdateCreates,
    WritesBackwards,
    ListsByPrefix,
    TrimsText,
    WritesOneByOne,
    CompletesUnwritten,
    DropsLazyWrites,
    SharesClaims,
    StartsUsedKeys,
}

struct Flawed(MemoryStore, Flaw);

impl Store for Flawed {
    fn read(&self, key: &Key) -> Result<Option<Record>, StoreError> {
        let record = self.0.read(key)?;
        Ok(record.map(|record| match self.1 {
            Flaw::TrimsText => Record::new(record.head, record.state, record.data.trim()),
            _ => record,
        }))
    }

    fn list(&self, space: &str) -> Result<Vec<(Key, Record)>, StoreError> {
        let by_prefix = self.1 == Flaw::ListsByPrefix;
        let fits = |other: &String| other == space || (by_prefix && other.starts_with(space));
        let spaces = self.spaces()?.into_iter().filter(fits);
        Ok(spaces.flat_map(|s| self.0.list(&s).unwrap()).collect())
    }

    fn spaces(&self) -> Result<Vec<String>, StoreError> {
        self.0.spaces()
    }

    fn write(&self, mut batch: Vec<Write>) -> Result<(), StoreError> {
        match (self.1, &mut batch[..]) {
            (Flaw::WritesOneByOne, _) => {
                return batch.into_iter().try_for_each(|w| self.0.write(vec![w]));
            }
            (Flaw::WritesBackwards, writes) => writes.reverse(),
            (Flaw::UpdateCreates, [write]) if matches!(write.change, Change::Update { .. }) => {
                write.change = Change::Put(Record::new("", "", ""));
            }
            _ => {}
        }
        self.0.write(batch)
    }

    fn claims(&self) -> &Claims {
        self.0.claims()
    }

    fn submit(&self, batch: Vec<Write>, done: Completion) {
        match self.1 {
            Flaw::CompletesUnwritten => done(batch.iter().try_for_each(Write::check_size)),
            _ => done(self.write(batch)),
        }
    }

    fn write_lazily(&self, batch: Vec<Write>) -> Result<(), StoreError> {
        match self.1 {
            Flaw::DropsLazyWrites => Ok(()),
            _ => self.write(batch),
        }
    }

    fn claim(&self, key: &Key) -> Result<Option<(Claim, Option<Record>)>, StoreError> {
        let claim = match self.1 {
            Flaw::SharesClaims => Claims::default().take(key),
            _ => self.claims().take(key),
        };
        Ok(claim.zip(Some(self.read(key)?)))
    }

    fn claim_new(&self, key: &Key) -> Result<Option<Claim>, StoreError> {
        match self.1 {
            Flaw::StartsUsedKeys => Ok(self.claims().take(key)),
            _ => self.0.claim_new(key),
        }
    }
}

fn complaint(check: impl FnOnce()) -> String {
    let panic = catch_unwind(AssertUnwindSafe(check)).expect_err("the check fails");
    *panic.downcast().unwrap()
}

#[test]
fn the_contract_names_the_rule_that_a_broken_store_breaks() {
    for (flaw, rule) in [
        (Flaw::UpdateCreates, "change one record"),
        (Flaw::WritesBackwards, "applied in order"),
        (Flaw::ListsByPrefix, "and no more"),
        (Flaw::TrimsText, "kept exactly"),
        (Flaw::WritesOneByOne, "refused whole"),
        (Flaw::CompletesUnwritten, "and then shows"),
        (Flaw::DropsLazyWrites, "a lazy write shows"),
        (Flaw::SharesClaims, "a claim is held"),
        (Flaw::StartsUsedKeys, "cannot be started anew"),
    ] {
        let said = complaint(|| check_store(&Flawed(MemoryStore::new(), flaw)));
        assert!(said.contains(rule), "{flaw:?}: {said}");
    }
    let said = complaint(|| check_durable_store(MemoryStore::new));
    assert!(said.contains("records outlast the store"), "{said}");
}
