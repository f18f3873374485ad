//! The pure core: which job starts next. It has no thread, lock, clock or I/O.
//!
//! A waiting job is named by one ticket, among the timers, in a lane or in a serial line. Removing
//! a job leaves its ticket stale, which costs no search; stale tickets are swept when they outnumber
//! jobs.

mod census;
mod lane;
#[cfg(test)]
mod tests;
mod timers;

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use census::{Census, Counts};
pub(super) use lane::Lane;
use timers::Timers;

use super::Priority;
use super::time::{Due, Now, Timeline};

/// Where a job is kept, for as long as it is on the board.
pub(super) type Slot = u32;

/// A serial key. The pointer is thin, since every job has room for one.
pub(super) type Serial = Arc<String>;

/// Stands for a job until the job moves. Numbers rise, so they also give the order of arrival.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Ticket {
    number: u64,
    slot: Slot,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Place {
    /// Behind another job with its serial key.
    Line,
    /// Not due yet.
    Timer,
    /// Due, in its lane.
    Ready,
    /// Due and paused. It has no ticket.
    Aside,
    Running,
}

/// How a job is to be treated.
#[derive(Debug, Clone, Default)]
pub(super) struct Terms {
    pub lane: u16,
    pub serial: Option<Serial>,
    /// It stands for a leased job of a store.
    pub stored: bool,
}

/// When a job is to start.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Turn {
    pub priority: Priority,
    /// `None` is at once.
    pub due: Option<Due>,
    /// It is a future occurrence of a recurring job, which nobody waits for.
    pub dormant: bool,
}

/// A job on the board. Its fields are flat, to keep a million of them small.
pub(super) struct Entry<B> {
    pub body: B,
    pub place: Place,
    pub priority: Priority,
    pub paused: bool,
    pub stored: bool,
    ticket: u64,
    due: u64,
    timeline: Option<Timeline>,
    serial: Option<Serial>,
    lane: u16,
    dormant: bool,
}

impl<B> Entry<B> {
    pub fn due(&self) -> Option<Due> {
        Some(Due(self.timeline?, self.due))
    }

    fn is_awaited(&self) -> bool {
        let idle = self.paused || (self.dormant && self.place == Place::Timer);
        self.place == Place::Running || !idle
    }
}

/// Every job of one scheduler that is in memory. `B` is what the driver runs.
pub(super) struct Board<B> {
    entries: Vec<Option<Entry<B>>>,
    free: Vec<Slot>,
    timers: [Timers; 3],
    /// For each key in use, the jobs behind the one whose turn it is.
    lines: HashMap<Serial, VecDeque<Ticket>>,
    pub lanes: Vec<Lane>,
    pub paused: bool,
    census: Census,
    tickets: u64,
    stale: usize,
    /// The most jobs since it last shrank.
    peak: usize,
    sooner: bool,
}

fn is_live<B>(entries: &[Option<Entry<B>>], ticket: Ticket) -> bool {
    let entry = entries.get(ticket.slot as usize).and_then(Option::as_ref);
    entry.is_some_and(|entry| entry.ticket == ticket.number)
}

fn occupied<B>(entries: &[Option<Entry<B>>]) -> impl Iterator<Item = (Slot, &Entry<B>)> {
    let slots = (0..).zip(entries);
    slots.filter_map(|(slot, entry)| Some((slot, entry.as_ref()?)))
}

impl<B> Board<B> {
    pub fn new(lanes: Vec<Lane>) -> Self {
        Self {
            entries: Vec::new(),
            free: Vec::new(),
            timers: Timeline::ALL.map(Timers::new),
            lines: HashMap::new(),
            lanes,
            paused: false,
            census: Census::default(),
            tickets: 0,
            stale: 0,
            peak: 0,
            sooner: false,
        }
    }

    pub fn counts(&self) -> Counts {
        self.census.counts()
    }

    pub fn len(&self) -> usize {
        self.entries.len() - self.free.len()
    }

    pub fn get(&self, slot: Slot) -> Option<&Entry<B>> {
        self.entries.get(slot as usize)?.as_ref()
    }

    pub fn iter(&self) -> impl Iterator<Item = (Slot, &Entry<B>)> {
        occupied(&self.entries)
    }

    pub fn insert(&mut self, body: B, terms: Terms, turn: Turn) -> Slot {
        let slot = self.free.pop().unwrap_or_else(|| {
            self.entries.push(None);
            Slot::try_from(self.entries.len() - 1).expect("fewer than 2^32 jobs fit in memory")
        });
        let ticket = self.ticket(slot);
        let behind = terms.serial.as_ref().is_some_and(|key| {
            let line = self.lines.entry(key.clone());
            let line = line.and_modify(|line| line.push_back(ticket));
            !line.or_default().is_empty()
        });
        let entry = self.entries[slot as usize].get_or_insert_with(|| Entry {
            body,
            place: Place::Line,
            priority: turn.priority,
            paused: false,
            stored: terms.stored,
            ticket: ticket.number,
            due: turn.due.map_or(0, |due| due.1),
            timeline: turn.due.map(|due| due.0),
            serial: terms.serial,
            lane: terms.lane,
            dormant: turn.dormant,
        });
        self.census.add(entry, 1);
        self.peak = self.peak.max(self.len());
        if !behind {
            self.place(slot);
        }
        slot
    }

    /// Makes ready whatever is due.
    pub fn advance(&mut self, now: Now) {
        if self.len() == 0 {
            self.timers.iter_mut().for_each(Timers::clear);
        }
        while let Some(ticket) = self.longest_due(now) {
            self.make_ready(ticket.slot);
        }
        let monotonic = now.on(Timeline::Monotonic);
        self.lanes
            .iter_mut()
            .for_each(|lane| lane.advance(monotonic));
    }

    /// The earliest time on each timeline at which [`advance`](Self::advance) may have work.
    pub fn deadlines(&self) -> impl Iterator<Item = Due> {
        let first = |timeline| Some(Due(timeline, self.timers[timeline as usize].deadline()?));
        let holds = self.lanes.iter().filter_map(Lane::deadline);
        let holds = holds.map(|until| Due(Timeline::Monotonic, until));
        Timeline::ALL.into_iter().filter_map(first).chain(holds)
    }

    /// Whether a deadline has come nearer since this was last asked.
    pub fn take_sooner(&mut self) -> bool {
        std::mem::take(&mut self.sooner)
    }

    /// The priority of the job that [`start`](Self::start) would give.
    pub fn peek(&mut self) -> Option<Priority> {
        self.best().map(|(priority, ..)| priority)
    }

    /// Marks the best job as running.
    pub fn start(&mut self) -> Option<(Slot, &B, u16)> {
        let (priority, ticket, lane) = self.best()?;
        self.lanes[lane].ready[priority as usize].pop_front();
        self.lanes[lane].running += 1;
        self.change(ticket.slot, |entry| entry.place = Place::Running);
        let entry = self.get(ticket.slot)?;
        Some((ticket.slot, &entry.body, entry.lane))
    }

    /// A running job waits for another turn, and keeps its place in its serial line.
    pub fn again(&mut self, slot: Slot, turn: Turn) {
        let lane = self.change(slot, |entry| {
            (entry.priority, entry.dormant) = (turn.priority, turn.dormant);
            entry.timeline = turn.due.map(|due| due.0);
            entry.due = turn.due.map_or(0, |due| due.1);
            entry.lane
        });
        self.lanes[usize::from(lane)].running -= 1;
        self.place(slot);
    }

    /// A running job goes behind all others of its lane, until [`restore`](Self::restore).
    pub fn put_last(&mut self, slot: Slot, own: Priority) {
        let lane = self.change(slot, |entry| usize::from(entry.lane));
        let priority = Priority::Low;
        self.again(
            slot,
            Turn {
                priority,
                ..Turn::default()
            },
        );
        let number = self.tickets;
        let lowered = &mut self.lanes[lane].lowered;
        if lowered.len() == lowered.capacity() {
            lowered.retain(|(ticket, _)| is_live(&self.entries, *ticket));
            lowered.reserve(lowered.len());
        }
        lowered.push((Ticket { number, slot }, own));
    }

    /// Gives the jobs that were put last their own priorities back.
    pub fn restore(&mut self, lane: usize) {
        for (ticket, own) in std::mem::take(&mut self.lanes[lane].lowered) {
            if is_live(&self.entries, ticket) && own != Priority::Low {
                let place = self.change(ticket.slot, |entry| {
                    entry.priority = own;
                    entry.place
                });
                if place == Place::Ready {
                    self.stale += 1;
                    self.make_ready(ticket.slot);
                }
            }
        }
    }

    /// Takes back the start of a running job.
    pub fn put_back(&mut self, slot: Slot) {
        let (lane, priority, number) = self.change(slot, |entry| {
            entry.place = Place::Ready;
            (entry.lane, entry.priority, entry.ticket)
        });
        let (lane, ticket) = (&mut self.lanes[usize::from(lane)], Ticket { number, slot });
        lane.running -= 1;
        let ready = &mut lane.ready[priority as usize];
        ready.insert(ready.partition_point(|other| *other < ticket), ticket);
        self.sooner = true;
    }

    /// Takes a job off the board, wherever it is.
    pub fn remove(&mut self, slot: Slot) -> Option<B> {
        let entry = self.entries.get_mut(slot as usize)?.take()?;
        self.census.add(&entry, -1);
        self.free.push(slot);
        let is_far = |Due(timeline, due)| self.timers[timeline as usize].is_far(due);
        let far = entry.due().is_some_and(is_far);
        if let Some(key) = entry.serial.filter(|_| entry.place != Place::Line) {
            self.pass_turn(&key);
        }
        match entry.place {
            Place::Running => self.lanes[usize::from(entry.lane)].running -= 1,
            Place::Aside => {}
            Place::Timer if far => {}
            Place::Line | Place::Timer | Place::Ready => self.stale += 1,
        }
        if self.stale > (self.len() + 64).max(self.entries.len() / 8) {
            self.sweep();
        }
        Some(entry.body)
    }

    pub fn set_paused(&mut self, slot: Slot, paused: bool) {
        let (place, lane, number) = self.change(slot, |entry| {
            entry.paused = paused;
            (entry.place, usize::from(entry.lane), entry.ticket)
        });
        if place == Place::Aside && !paused {
            self.make_ready(slot);
            let mut lowered = self.lanes[lane].lowered.iter_mut();
            if let Some((ticket, _)) = lowered.find(|(ticket, _)| ticket.number == number) {
                ticket.number = self.tickets;
            }
        }
    }

    /// The waiting jobs that need more than a free worker, or the end of the jobs before them in
    /// their serial line, to start. Those further back in a line come first.
    pub fn cannot_start(&self, now: Now) -> Vec<Slot> {
        let is_stuck = |entry: &Entry<B>| {
            let early = entry.due().is_some_and(|due| due.1 > now.on(due.0));
            let early = early && matches!(entry.place, Place::Line | Place::Timer);
            let held = self.lanes[usize::from(entry.lane)].held_until().is_some();
            entry.place != Place::Running && (early || held || entry.paused || self.paused)
        };
        let mut stuck = Vec::new();
        for (slot, head) in self.iter().filter(|(_, entry)| entry.place != Place::Line) {
            let line = head.serial.iter().flat_map(|key| &self.lines[key]);
            let line = line.filter(|ticket| is_live(&self.entries, **ticket));
            let line = std::iter::once(slot).chain(line.map(|ticket| ticket.slot));
            stuck.extend(line.skip_while(|slot| !self.get(*slot).is_some_and(is_stuck)));
        }
        stuck.reverse();
        stuck
    }

    /// Gives back the room that a past backlog took, if few jobs are left.
    pub fn shrink(&mut self) {
        if self.peak < (8 * self.len()).max(4096) {
            return;
        }
        self.peak = self.len();
        self.sweep();
        let used = self.entries.iter().rposition(Option::is_some);
        self.entries.truncate(used.map_or(0, |last| last + 1));
        self.entries.shrink_to_fit();
        self.free
            .retain(|slot| (*slot as usize) < self.entries.len());
        // The lowest slots are used first, so that the next shrinking gets further.
        self.free.sort_unstable_by_key(|slot| Reverse(*slot));
        self.free.shrink_to_fit();
        self.lines.shrink_to_fit();
        (self.timers.iter_mut()).for_each(|timers| timers.heap.shrink_to_fit());
        let ready = self.lanes.iter_mut().flat_map(|lane| &mut lane.ready);
        ready.for_each(VecDeque::shrink_to_fit);
    }

    fn longest_due(&mut self, now: Now) -> Option<Ticket> {
        let timers = self.timers.iter_mut().rev();
        let due = timers.filter_map(|timers| Some((timers.lateness(&self.entries, now)?, timers)));
        due.max_by_key(|(lateness, _)| *lateness)?.1.pop()
    }

    fn ticket(&mut self, slot: Slot) -> Ticket {
        self.tickets += 1;
        let number = self.tickets;
        Ticket { number, slot }
    }

    fn change<T>(&mut self, slot: Slot, change: impl FnOnce(&mut Entry<B>) -> T) -> T {
        let entry = self.entries[slot as usize].as_mut();
        let entry = entry.expect("the slot of a job on the board");
        self.census.add(entry, -1);
        let answer = change(entry);
        self.census.add(entry, 1);
        answer
    }

    fn place(&mut self, slot: Slot) {
        let Some(Due(timeline, due)) = self.get(slot).and_then(Entry::due) else {
            return self.make_ready(slot);
        };
        let ticket = self.ticket(slot);
        self.change(slot, |entry| {
            (entry.place, entry.ticket) = (Place::Timer, ticket.number);
        });
        let timers = &mut self.timers[timeline as usize];
        self.sooner |= timers.deadline().is_none_or(|first| due < first);
        timers.push(due, ticket);
    }

    fn make_ready(&mut self, slot: Slot) {
        let ticket = self.ticket(slot);
        let (lane, priority) = self.change(slot, |entry| {
            (entry.place, entry.ticket) = (Place::Ready, ticket.number);
            (entry.lane, entry.priority)
        });
        let lane = &mut self.lanes[usize::from(lane)];
        self.sooner |= lane.deadline().is_none() && lane.held_until().is_some();
        lane.ready[priority as usize].push_back(ticket);
    }

    fn pass_turn(&mut self, key: &Serial) {
        while let Some(next) = self.lines.get_mut(key).and_then(VecDeque::pop_front) {
            if is_live(&self.entries, next) {
                return self.place(next.slot);
            }
        }
        self.lines.remove(key);
    }

    #[inline]
    fn best(&mut self) -> Option<(Priority, Ticket, usize)> {
        if self.paused {
            return None;
        }
        // `Iterator::min` copies each tuple whole, which stalls on the narrow stores that made it.
        let mut best = None;
        for lane in 0..self.lanes.len() {
            if let Some((priority, ticket)) = self.first_of(lane)
                && best.is_none_or(|(high, early, _)| (priority, ticket) < (high, early))
            {
                best = Some((priority, ticket, lane));
            }
        }
        best
    }

    /// The first job of an open lane. Stale tickets and paused jobs before it are cleared away.
    #[inline]
    fn first_of(&mut self, lane: usize) -> Option<(Priority, Ticket)> {
        if !self.lanes[lane].is_open() {
            return None;
        }
        for priority in Priority::ALL {
            while let Some(&ticket) = self.lanes[lane].ready[priority as usize].front() {
                if is_live(&self.entries, ticket) {
                    if !self.get(ticket.slot)?.paused {
                        return Some((priority, ticket));
                    }
                    self.change(ticket.slot, |entry| entry.place = Place::Aside);
                }
                self.lanes[lane].ready[priority as usize].pop_front();
            }
        }
        None
    }

    fn sweep(&mut self) {
        let live = |ticket: &Ticket| is_live(&self.entries, *ticket);
        (self.timers.iter_mut()).for_each(|timers| timers.sweep(&self.entries));
        let lanes = self.lanes.iter_mut().flat_map(|lane| &mut lane.ready);
        let queues = lanes.chain(self.lines.values_mut());
        queues.for_each(|queue| queue.retain(live));
        self.stale = 0;
    }
}
