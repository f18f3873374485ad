//! The board against a model that searches a plain list, under random operations.

use std::sync::Arc;

use super::{Board, Lane, Place, Slot, Terms, Turn};
use crate::scheduler::Priority;
use crate::scheduler::time::{Due, Now, Timeline};

const LIMITS: [usize; 3] = [usize::MAX, 1, 2];

struct Job {
    id: u32,
    slot: Slot,
    terms: Terms,
    turn: Turn,
    paused: bool,
    running: bool,
    /// The step at which it became due with its turn come, if it has.
    ready_since: Option<u32>,
    /// A job that was paused may have gone to the back.
    ever_paused: bool,
}

/// Jobs are in order of scheduling.
struct Model {
    jobs: Vec<Job>,
    now: Now,
    paused: bool,
    holds: [u64; 3],
}

impl Model {
    fn has_turn(&self, job: &Job) -> bool {
        let first = self
            .jobs
            .iter()
            .find(|it| it.terms.serial == job.terms.serial);
        job.terms.serial.is_none() || first.is_some_and(|first| first.id == job.id)
    }

    fn is_due(&self, job: &Job) -> bool {
        job.turn.due.is_none_or(|due| due.1 <= self.now.on(due.0))
    }

    fn is_held(&self, job: &Job) -> bool {
        self.holds[usize::from(job.terms.lane)] > self.now.on(Timeline::Monotonic)
    }

    fn startable(&self) -> impl Iterator<Item = &Job> {
        self.jobs.iter().filter(|job| {
            let lane = job.terms.lane;
            let running = self
                .jobs
                .iter()
                .filter(|it| it.running && it.terms.lane == lane);
            let open = running.count() < LIMITS[usize::from(lane)] && !self.is_held(job);
            open && job.ready_since.is_some() && !(job.running || job.paused || self.paused)
        })
    }

    fn note_ready(&mut self, step: u32) {
        for at in 0..self.jobs.len() {
            if self.has_turn(&self.jobs[at]) && self.is_due(&self.jobs[at]) {
                self.jobs[at].ready_since.get_or_insert(step);
            }
        }
    }
}

fn any_turn(rng: &mut fastrand::Rng, now: Now) -> Turn {
    let timeline = Timeline::ALL[rng.usize(..3)];
    let due = rng
        .bool()
        .then(|| Due(timeline, now.on(timeline) + rng.u64(..40)));
    Turn {
        priority: Priority::ALL[rng.usize(..3)],
        due,
        dormant: due.is_some() && rng.bool(),
    }
}

fn start(board: &mut Board<u32>, model: &mut Model) {
    let best = model.startable().map(|job| job.turn.priority).min();
    assert_eq!(board.peek(), best);
    let Some((_, &id, _)) = board.start() else {
        return assert_eq!(best, None);
    };
    let job = model
        .startable()
        .find(|job| job.id == id)
        .expect("a job that may start");
    assert_eq!(Some(job.turn.priority), best);
    let overtaken = |other: &&Job| {
        Some(other.turn.priority) == best
            && !other.ever_paused
            && other.ready_since < job.ready_since
    };
    assert!(model.startable().find(overtaken).is_none());
    model
        .jobs
        .iter_mut()
        .for_each(|job| job.running |= job.id == id);
}

fn check(board: &Board<u32>, model: &Model) {
    let count = |counted: &dyn Fn(&Job) -> bool| model.jobs.iter().filter(|it| counted(it)).count();
    let asleep = |job: &Job| job.turn.dormant && model.has_turn(job) && !model.is_due(job);
    let counts = board.counts();
    assert_eq!(board.len(), model.jobs.len());
    assert_eq!(counts.running, count(&|job| job.running));
    assert_eq!(
        counts.own_waiting,
        count(&|job| !job.running && !job.terms.stored)
    );
    assert_eq!(
        counts.awaited,
        count(&|job| job.running || !(job.paused || asleep(job)))
    );
    for job in model
        .jobs
        .iter()
        .filter(|job| model.has_turn(job) && !model.is_due(job))
    {
        let due = job.turn.due.unwrap();
        assert!(
            board
                .deadlines()
                .any(|next| next.0 == due.0 && next.1 <= due.1)
        );
    }
    let lanes = board.lanes.iter().flat_map(|lane| &lane.ready);
    let queued: usize = lanes
        .chain(board.lines.values())
        .map(|queue| queue.len())
        .sum();
    let tickets = queued
        + board
            .timers
            .iter()
            .map(|timers| timers.heap.len())
            .sum::<usize>();
    assert!(tickets <= 2 * board.len() + 64, "stale tickets are swept");
}

#[test]
fn the_board_agrees_with_a_plain_list() {
    for seed in 0..150 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let mut board = Board::new(LIMITS.map(Lane::new).into());
        let mut model = Model {
            jobs: Vec::new(),
            now: Now([0, 1000, 2000]),
            paused: false,
            holds: [0; 3],
        };
        for step in 0..600 {
            let at = rng.usize(..model.jobs.len().max(1));
            match (rng.u8(..16), model.jobs.get_mut(at)) {
                (0..4, _) | (_, None) => {
                    let terms = Terms {
                        lane: rng.u16(..3),
                        serial: rng.bool().then(|| Arc::new(rng.u8(..2).to_string())),
                        stored: rng.bool(),
                    };
                    let turn = any_turn(rng, model.now);
                    model.jobs.push(Job {
                        id: step,
                        slot: board.insert(step, terms.clone(), turn),
                        terms,
                        turn,
                        paused: false,
                        running: false,
                        ready_since: None,
                        ever_paused: false,
                    });
                }
                (4..7, _) => start(&mut board, &mut model),
                (7, Some(job)) if job.running => {
                    (job.running, job.ready_since) = (false, None);
                    job.turn = any_turn(rng, model.now);
                    board.again(job.slot, job.turn);
                }
                (8, Some(job)) if job.running => {
                    job.running = false;
                    board.put_back(job.slot);
                }
                (7..12, Some(job)) => {
                    assert_eq!(board.remove(job.slot), Some(job.id));
                    model.jobs.remove(at);
                }
                (12, Some(job)) => {
                    (job.paused, job.ever_paused) = (!job.paused, true);
                    board.set_paused(job.slot, job.paused);
                }
                (13, _) => {
                    let (lane, until) = (rng.usize(..3), model.now.0[0] + rng.u64(..20));
                    let releases = board.lanes[lane].releases();
                    model.holds[lane] = until;
                    if rng.bool() {
                        board.lanes[lane].release();
                        model.holds[lane] = 0;
                    }
                    board.lanes[lane].hold(until, releases);
                    model.paused = rng.u8(..5) == 0;
                    board.paused = model.paused;
                }
                _ => model
                    .now
                    .0
                    .iter_mut()
                    .for_each(|time| *time += rng.u64(..15)),
            }
            if rng.u8(..8) == 0 {
                board.sweep();
            }
            board.advance(model.now);
            model.note_ready(step);
            check(&board, &model);
        }

        // What is left once the jobs that cannot start are gone runs to the end with no time passing.
        for slot in board.cannot_start(model.now) {
            board.remove(slot);
        }
        let running = board
            .iter()
            .filter(|(_, entry)| entry.place == Place::Running);
        let mut running: Vec<_> = running.map(|(slot, _)| slot).collect();
        while let Some(slot) = running.pop().or_else(|| Some(board.start()?.0)) {
            board.remove(slot);
            board.advance(model.now);
        }
        assert_eq!((board.len(), board.lines.len()), (0, 0), "seed {seed}");
    }
}

fn ready(board: &mut Board<u32>, id: u32, priority: Priority) -> Slot {
    let turn = Turn {
        priority,
        ..Turn::default()
    };
    board.insert(id, Terms::default(), turn)
}

fn drain(board: &mut Board<u32>, jobs: usize) -> Vec<u32> {
    let next = || {
        board
            .start()
            .map(|(slot, ..)| slot)
            .and_then(|slot| board.remove(slot))
    };
    std::iter::from_fn(next).take(jobs).collect()
}

#[test]
fn a_job_that_was_put_last_is_restored_even_after_a_pause() {
    let mut board = Board::new(vec![Lane::new(usize::MAX)]);
    let last = ready(&mut board, 0, Priority::High);
    board.start();
    board.put_last(last, Priority::High);
    board.set_paused(last, true);
    assert_eq!(board.peek(), None);
    board.set_paused(last, false);
    (1..3).for_each(|id| _ = ready(&mut board, id, Priority::Medium));
    assert_eq!(drain(&mut board, 1), [1]);
    board.restore(0);
    assert_eq!(drain(&mut board, 9), [0, 2]);
}

#[test]
fn shrinking_gives_a_backlogs_room_back_and_keeps_the_jobs_that_are_left() {
    let mut board = Board::new(vec![Lane::new(usize::MAX)]);
    for id in 0..10_000 {
        let left = id == 3 || id == 40;
        ready(
            &mut board,
            id,
            if left { Priority::Low } else { Priority::High },
        );
    }
    drain(&mut board, 9998);
    board.shrink();
    assert_eq!((board.entries.capacity(), board.len()), (41, 2));
    (100..200).for_each(|id| _ = ready(&mut board, id, Priority::Low));
    assert!(
        drain(&mut board, 999)
            .into_iter()
            .eq([3, 40].into_iter().chain(100..200))
    );
}

#[test]
fn far_timers_leave_no_ticket_and_no_deadline_when_they_are_cancelled() {
    let mut board = Board::new(vec![Lane::new(usize::MAX)]);
    let schedule = |board: &mut Board<u32>, at| {
        let turn = Turn {
            due: Some(Due(Timeline::Monotonic, at)),
            ..Turn::default()
        };
        board.insert(0, Terms::default(), turn)
    };
    let slots = Vec::from_iter((1..50).map(|at| schedule(&mut board, at)));
    board.sweep();
    let near = board.timers[0].heap.len();
    let far = schedule(&mut board, 99);
    board.remove(far);
    assert_eq!((board.timers[0].heap.len(), board.stale), (near, 0));
    slots.into_iter().for_each(|slot| _ = board.remove(slot));
    board.advance(Now([0; 3]));
    assert_eq!(board.deadlines().next(), None);
}
