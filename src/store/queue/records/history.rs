//! The history, as numbered pages: one record for all the executions of a batch, with their count
//! as its state.

use std::collections::VecDeque;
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

/// Every execution, the last first. Pages are parsed only as they are reached.
pub(super) fn read(
    store: &dyn Store,
    space: &str,
) -> Result<impl Iterator<Item = Execution> + use<>, StoreError> {
    let pages = numbered(store, space)?.into_iter().rev();
    Ok(pages.flat_map(|(number, page)| {
        let page = text::decode::<Vec<Execution>>(&page.data);
        let page = page.inspect_err(|_| log::warn!("page {number} of the history cannot be read"));
        page.unwrap_or_default().into_iter().rev()
    }))
}
