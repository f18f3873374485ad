//! A file's bytes: what reads see, what the disk holds, and the changes on their way there.

use std::sync::Arc;

use fastrand::Rng;

use super::Luck;

#[derive(Clone, Default)]
pub(super) struct Content {
    pub cached: Arc<Vec<u8>>,
    durable: Arc<Vec<u8>>,
    dirty: Vec<Dirty>,
    /// How far the file has room on the disk. Growing it by `resize` reserves none.
    pub allocated: usize,
    /// Whether the cache holds bytes that a failed sync gave up on.
    diverged: bool,
}

#[derive(Clone)]
enum Dirty {
    /// Whole sectors as they were after one write, and where they start.
    Sectors(usize, Arc<[u8]>),
    Len(usize),
}

fn put(file: &mut Vec<u8>, offset: usize, bytes: &[u8]) {
    if file.len() < offset {
        file.resize(offset, 0);
    }
    let (inside, beyond) = bytes.split_at(bytes.len().min(file.len() - offset));
    file[offset..offset + inside.len()].copy_from_slice(inside);
    file.extend_from_slice(beyond);
}

impl Content {
    pub fn write(&mut self, bytes: &[u8], offset: usize, sector: usize) {
        if bytes.is_empty() {
            return;
        }
        let cached = Arc::make_mut(&mut self.cached);
        put(cached, offset, bytes);
        let start = offset - offset % sector;
        let end = (offset + bytes.len()).next_multiple_of(sector);
        self.allocated = self.allocated.max(end);
        let sectors = &cached[start..end.min(cached.len())];
        self.dirty.push(Dirty::Sectors(start, sectors.into()));
    }

    pub fn resize(&mut self, len: usize) {
        Arc::make_mut(&mut self.cached).resize(len, 0);
        self.allocated = self.allocated.min(len);
        self.dirty.push(Dirty::Len(len));
    }

    pub fn is_settled(&self) -> bool {
        self.dirty.is_empty() && !self.diverged
    }

    pub fn sync(&mut self) {
        for dirty in self.dirty.drain(..) {
            let durable = Arc::make_mut(&mut self.durable);
            match dirty {
                Dirty::Sectors(start, bytes) => put(durable, start, &bytes),
                Dirty::Len(len) => durable.resize(len, 0),
            }
        }
    }

    /// Some of the dirty sectors reach the disk. The rest stay readable, and no later sync writes
    /// them, as on Linux. A file may grow without its new sectors, which then hold zeros or `stale`.
    pub fn sync_in_part(&mut self, rng: &mut Rng, sector: usize, stale: &[u8]) {
        let pieces = self.dirty.iter().map(|dirty| match dirty {
            Dirty::Sectors(_, bytes) => bytes.len().div_ceil(sector),
            Dirty::Len(_) => 1,
        });
        let mut luck = Luck::draw(rng, pieces.sum());
        let (grows, stale) = (rng.bool(), if rng.bool() { stale } else { &[] });
        for dirty in self.dirty.drain(..) {
            self.diverged = true;
            let durable = Arc::make_mut(&mut self.durable);
            match dirty {
                Dirty::Len(len) if luck.next(rng) => durable.resize(len, 0),
                Dirty::Len(_) => {}
                Dirty::Sectors(start, bytes) => {
                    let (len, end) = (durable.len(), start + bytes.len());
                    if grows && len < end {
                        durable.extend(stale.get(len..end.min(stale.len())).unwrap_or_default());
                        durable.resize(end, 0);
                    }
                    for (index, piece) in bytes.chunks(sector).enumerate() {
                        if luck.next(rng) {
                            put(durable, start + index * sector, piece);
                        }
                    }
                }
            }
        }
    }

    pub fn lose_power(&mut self, rng: &mut Rng, sector: usize, stale: &[u8]) {
        self.sync_in_part(rng, sector, stale);
        self.cached = self.durable.clone();
        self.allocated = self
            .allocated
            .min(self.cached.len().next_multiple_of(sector));
        self.diverged = false;
    }
}
