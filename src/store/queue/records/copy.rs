//! Jobs on their way between stores, when one keeps them as records and the other in its own queue.
//!
//! Ids are kept, since runs and idempotency keys are made from them. The history is left behind.

use std::collections::BTreeMap;

use super::codec::Codec;
use super::{HISTORY, JOBS, SETTINGS, unleased};
use crate::store::queue::{Job, Standing};
use crate::store::{Key, Record, Store, StoreError};

/// How many jobs are read or written at once.
const PAGE: usize = 1000;

/// The jobs in a store's own queue of this name, as the records that any other store keeps them in.
pub(in crate::store) fn as_records(
    store: &dyn Store,
    name: &str,
) -> Result<Vec<(Key, Record)>, StoreError> {
    let Some(queue) = store.queue(name)? else {
        return Ok(Vec::new());
    };
    let (space, mut codec) = (
        std::sync::Arc::<str>::from(format!("{JOBS}{name}")),
        Codec::new(),
    );
    let (mut records, mut after) = (Vec::new(), 0);
    loop {
        let page = queue.list(after, PAGE)?;
        let Some(last) = page.last() else {
            return Ok(records);
        };
        after = last.id;
        if let Some(job) = page.iter().find(|job| job.standing == Standing::Running) {
            let id = job.id;
            let message = format!("cannot copy job {id}: it is running; stop the schedulers first");
            return Err(StoreError::other(message));
        }
        let record = |job: &Job| {
            (
                Key::new(space.clone(), job.id.to_string()),
                codec.record(job),
            )
        };
        records.extend(page.iter().map(record));
    }
}

/// Takes out of `records` those of every queue that `store` has its own version of, and puts their
/// jobs in that queue.
pub(in crate::store) fn move_into_queues(
    store: &dyn Store,
    records: &mut Vec<(Key, Record)>,
) -> Result<(), StoreError> {
    let name_of = |key: &Key| {
        let mut prefixes = [JOBS, HISTORY, SETTINGS].into_iter();
        prefixes.find_map(|prefix| Some(key.space.strip_prefix(prefix)?.to_owned()))
    };
    let mut of_queue = BTreeMap::<_, Vec<_>>::new();
    for record in std::mem::take(records) {
        of_queue.entry(name_of(&record.0)).or_default().push(record);
    }
    for (name, mut own) in of_queue {
        let Some(queue) = name.map(|name| store.queue(&name)).transpose()?.flatten() else {
            records.append(&mut own);
            continue;
        };
        if own
            .iter()
            .any(|(key, _)| key.space.starts_with(SETTINGS) && &*key.id == "paused")
        {
            queue.set_paused(true)?;
        }
        let mut codec = Codec::new();
        let jobs = own
            .into_iter()
            .filter(|(key, _)| key.space.starts_with(JOBS));
        let jobs = jobs.filter_map(|(key, record)| Some(codec.job(key.id.parse().ok()?, record)));
        let jobs: Vec<_> = jobs.map(unleased).collect();
        jobs.chunks(PAGE)
            .try_for_each(|page| queue.import(page.to_vec()))?;
    }
    Ok(())
}
