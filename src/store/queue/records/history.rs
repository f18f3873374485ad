//! The history, as numbered pages: one record for all the executions of a batch, with their count
//! as its state.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use super::numbered;
use crate::store::queue::Execution;
use crate::store::{Change, Key, Reason, Record, Store, StoreError, Write};
use crate::text;

/// The number and the length of each page, oldest first.
pub(super) struct Pages {
    space: Arc<str>,
    pages: VecDeque<(u64, usize)>,
    total: usize,
}

/// A change to the pages that is not durable yet.
pub(super) struct Turned {
    added: (u64, usize),
    dropped: usize,
}

impl Pages {
    pub fn load(store: &dyn Store, space: &Arc<str>) -> Result<Self, StoreError> {
        let pages = numbered(store, space)?.into_iter();
        let pages = pages.map(|(number, page)| (number, page.state.parse().unwrap_or(0)));
        let pages: VecDeque<_> = pages.collect();
        Ok(Self {
            space: space.clone(),
            total: pages.iter().map(|(_, length)| length).sum(),
            pages,
        })
    }

    /// Adds to `batch` the writes that record `executions`, and that prune down to about `keep`.
    pub fn append(
        &self,
        executions: &[&Execution],
        keep: usize,
        batch: &mut Vec<Write>,
    ) -> Option<Turned> {
        let executions = &executions[executions.len().saturating_sub(keep)..];
        if executions.is_empty() {
            return None;
        }
        let mut write = |number: u64, change| {
            let key = Key::new(self.space.clone(), number.to_string());
            batch.push(Write::new(key, change, Reason::End));
        };
        let number = self.pages.back().map_or(1, |(last, _)| last + 1);
        let mut text = String::with_capacity(128 * executions.len());
        for execution in executions {
            text.push(if text.is_empty() { '[' } else { ',' });
            execution.write_to(&mut text);
        }
        text.push(']');
        let page = Record::new("()", executions.len().to_string(), text);
        write(number, Change::Put(page));
        let (mut left, mut dropped) = (self.total + executions.len(), 0);
        for (old, length) in &self.pages {
            left -= length;
            if left < keep {
                break;
            }
            write(*old, Change::Remove);
            dropped += 1;
        }
        let added = (number, executions.len());
        Some(Turned { added, dropped })
    }

    pub fn commit(&mut self, turned: Option<Turned>) {
        if let Some(Turned { added, dropped }) = turned {
            let dropped = self.pages.drain(..dropped).map(|(_, length)| length);
            self.total = self.total - dropped.sum::<usize>() + added.1;
            self.pages.push_back(added);
        }
    }
}

/// The last execution of each job, for callers who ask about one job after another. It follows the
/// store, and parses each page once.
#[derive(Default)]
pub(super) struct Latest {
    /// The number of each page, and its jobs.
    pages: VecDeque<(u64, Vec<u64>)>,
    jobs: HashMap<u64, (u64, Execution)>,
}

impl Latest {
    pub fn of(
        &mut self,
        job: u64,
        store: &dyn Store,
        space: &Arc<str>,
    ) -> Result<Option<Execution>, StoreError> {
        let read = |number: u64| store.read(&Key::new(space.clone(), number.to_string()));
        while let Some((number, jobs)) = self.pages.front() {
            if read(*number)?.is_some() {
                break;
            }
            for job in jobs {
                if self.jobs.get(job).is_some_and(|(page, _)| page == number) {
                    self.jobs.remove(job);
                }
            }
            self.pages.pop_front();
        }
        if self.pages.is_empty() {
            let pages = numbered(store, space)?.into_iter();
            pages.for_each(|(number, page)| self.add(number, &page));
        }
        while let Some(number) = self.pages.back().map(|(last, _)| last + 1)
            && let Some(page) = read(number)?
        {
            self.add(number, &page);
        }
        // If even the last page has gone meanwhile, so may those that followed it.
        if !self.jobs.contains_key(&job)
            && let Some((last, _)) = self.pages.back()
            && read(*last)?.is_none()
        {
            return self.of(job, store, space);
        }
        Ok(self.jobs.get(&job).map(|(_, execution)| execution.clone()))
    }

    fn add(&mut self, number: u64, page: &Record) {
        let executions = parse(number, page);
        let jobs = executions.iter().map(|execution| execution.job);
        self.pages.push_back((number, jobs.collect()));
        let entries = executions.into_iter().map(|it| (it.job, (number, it)));
        self.jobs.extend(entries);
    }
}

/// Every execution, the last first. Pages are parsed only as they are reached.
pub(super) fn read(
    store: &dyn Store,
    space: &str,
) -> Result<impl Iterator<Item = Execution> + use<>, StoreError> {
    let pages = numbered(store, space)?.into_iter().rev();
    Ok(pages.flat_map(|(number, page)| parse(number, &page).into_iter().rev()))
}

fn parse(number: u64, page: &Record) -> Vec<Execution> {
    let page = text::decode(&page.data);
    let page = page.inspect_err(|_| log::warn!("page {number} of the history cannot be read"));
    page.unwrap_or_default()
}
