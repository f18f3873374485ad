//! Jobs on their way between stores, when one keeps them as records and the other in its own queue.
//!
//! Ids are kept, since runs and idempotency keys are made from them. The history is left behind.

use std::collections::BTreeMap;

use super::codec::Codec;
use super::{HISTORY, JOBS, SETTINGS, unleased};
use crate::store::queue::{Job, Queue, Standing};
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
    let mut records = Vec::new();
    each_job(&*queue, |job| {
        let id = job.id;
        if job.standing == Standing::Running {
            let message = format!("cannot copy job {id}: it is running; stop the schedulers first");
            return Err(StoreError::other(message));
        }
        records.push((Key::new(space.clone(), id.to_string()), codec.record(job)));
        Ok(())
    })?;
    Ok(records)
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
    let mut moves = Vec::new();
    for (name, mut own) in of_queue {
        let Some(queue) = name.map(|name| store.queue(&name)).transpose()?.flatten() else {
            records.append(&mut own);
            continue;
        };
        let is_pause =
            |(key, _): &(Key, _)| key.space.starts_with(SETTINGS) && &*key.id == "paused";
        let (paused, mut codec) = (own.iter().any(is_pause), Codec::new());
        let jobs = own
            .into_iter()
            .filter(|(key, _)| key.space.starts_with(JOBS));
        let jobs = jobs.filter_map(|(key, record)| Some(codec.job(key.id.parse().ok()?, record)));
        let mut jobs: Vec<_> = jobs.map(unleased).collect();
        jobs.sort_unstable_by_key(|job| job.id);
        check_ids(&*queue, &jobs)?;
        moves.push((queue, paused, jobs));
    }
    for (queue, paused, jobs) in moves {
        if paused {
            queue.set_paused(true)?;
        }
        jobs.chunks(PAGE)
            .try_for_each(|page| queue.import(page.to_vec()))?;
    }
    Ok(())
}

/// An import leaves out a job whose id is in use, which is right only if it is the same job.
fn check_ids(queue: &dyn Queue, jobs: &[Job]) -> Result<(), StoreError> {
    each_job(queue, |there| {
        match jobs.binary_search_by_key(&there.id, |job| job.id) {
            Ok(at) if jobs[at] != *there => Err(StoreError::other(format!(
                "cannot copy job {}: the other store already holds a different job with that id",
                there.id
            ))),
            _ => Ok(()),
        }
    })
}

fn each_job(
    queue: &dyn Queue,
    mut visit: impl FnMut(&Job) -> Result<(), StoreError>,
) -> Result<(), StoreError> {
    let mut after = 0;
    loop {
        let page = queue.list(after, PAGE)?;
        page.iter().try_for_each(&mut visit)?;
        match page.last() {
            Some(last) => after = last.id,
            None => return Ok(()),
        }
    }
}
