//! How much room to keep, and when to compact. All sizes are in bytes.

use std::time::Duration;

#[derive(Debug, Clone, Copy)]
pub(super) struct Policy {
    /// Whether every batch is synced.
    pub sync: bool,
    /// How long the journal must be quiet before it flushes lazy writes and tidies up.
    pub idle: Duration,
    /// What the other sizes are multiples of. Tests shrink it to meet every case in a few writes.
    pub unit: u64,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            sync: true,
            idle: Duration::from_millis(100),
            unit: 32 << 10,
        }
    }
}

impl Policy {
    /// The room that new work may not use, so that work in flight can end on a full disk. Few
    /// records may all be in flight, and each needs several more writes; of many, most are waiting.
    pub fn reserve(&self, live: u64) -> u64 {
        self.unit + (8 * live).min(32 * self.unit) + live / 8
    }

    /// How much more than it needs a file grows by, so that few syncs have a new length to record.
    pub fn growth(&self, used: u64) -> u64 {
        used.clamp(self.unit, 16 * self.unit)
    }

    /// Whether a batch of this size takes the disk longer than a change of metadata does.
    pub fn is_large(&self, batch: u64) -> bool {
        batch >= self.unit
    }

    /// The dead bytes at which a busy journal is compacted. Being a share of the live bytes, it
    /// keeps the cost of compaction in proportion to what was written.
    pub fn most_garbage(&self, live: u64) -> u64 {
        (live / 2).max(64 * self.unit)
    }

    /// The same for a journal that is idle or closing.
    pub fn most_garbage_at_rest(&self, live: u64) -> u64 {
        (live / 4).max(2 * self.unit)
    }

    /// Whether a segment of this length is kept for the next compaction. That doubles the room that
    /// a busy journal takes, and a long segment's compaction is mostly its snapshot anyway.
    pub fn is_worth_reusing(&self, length: u64) -> bool {
        length <= 160 * self.unit
    }
}
