//! The queue, as several processes see it.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use holdfast::postgres::Postgres;
use holdfast::store::queue::{
    Edit, Ending, Execution, Job, Lease, Priority, Queue, Settle, Settlement, Standing, Wake,
};
use holdfast::store::{Store, StoreErrorKind};
use holdfast::unit_of_work::UnitFactory;

use crate::common::{PATIENCE, next};
use crate::support::*;

fn serial(key: &str) -> Job {
    Job {
        serial: Some(key.into()),
        ..job("a")
    }
}

fn change(queue: &Arc<dyn Queue>, id: u64, change: impl Fn(&mut Job)) {
    let found = queue.edit(id, &mut |job| {
        let mut job = job.clone();
        change(&mut job);
        Edit::Replace(job)
    });
    assert!(found.unwrap());
}

fn watch(queue: &Arc<dyn Queue>) -> (Arc<Wake>, Receiver<()>) {
    let (woken, wakings) = channel();
    let wake: Arc<Wake> = Arc::new(move || _ = woken.send(()));
    queue.watch(Arc::downgrade(&wake)).unwrap();
    (wake, wakings)
}

#[test]
#[ignore = "needs PostgreSQL"]
fn jobs_are_leased_by_priority_then_due_time_then_id_within_each_kinds_limit() {
    let jobs = queue(&open(&database()));
    let mut random = fastrand::Rng::with_seed(7);
    let make = |_| Job {
        priority: Priority::ALL[random.usize(..3)],
        due: random.u64(990..1005),
        paused: random.u8(..10) == 0,
        ..job(["a", "b", "c", "unknown"][random.usize(..4)])
    };
    jobs.add((0..300).map(make).collect()).unwrap();
    let mut model = jobs.list(0, 1000).unwrap();
    model.retain(|job| !job.paused && job.due <= 1000 && &*job.kind != "unknown");
    model.sort_by_key(|job| (job.priority, job.due, job.id));
    while !model.is_empty() {
        let mut want = want(&["a", "b", "c"][random.usize(..3)..], random.usize(1..20));
        want.kinds
            .iter_mut()
            .for_each(|(_, most)| *most = random.usize(1..10));
        let mut room = want.kinds.clone();
        let fitting = model.extract_if(.., |job| {
            let kind = room
                .iter_mut()
                .find(|(kind, left)| *kind == job.kind && *left > 0);
            kind.map(|(_, left)| *left -= 1).is_some()
        });
        let expected: Vec<_> = fitting.take(want.most).map(|job| job.id).collect();
        assert_eq!(ids(&jobs.exchange(&[], &want).unwrap().leases), expected);
    }
    let last = jobs.exchange(&[], &want(&["a", "b", "c"], 10)).unwrap();
    assert_eq!((last.leases.len(), last.next_due), (0, Some(1001)));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn racing_processes_get_each_job_once_and_serial_jobs_in_order() {
    let url = database();
    let keys = ["x", "y", "z"];
    let started = std::sync::Mutex::new(Vec::new());
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let jobs = queue(&open(&url));
                let mixed = |n: usize| keys.get(n % 6).map_or(job("b"), |key| serial(key));
                jobs.add((0..60).map(mixed).collect()).unwrap();
                while jobs.is_busy(&["a".into(), "b".into()], 0).unwrap() {
                    for leased in lease(&jobs, &["a", "b"], 5) {
                        let running = jobs.list(0, 1000).unwrap().into_iter();
                        let rivals = running.filter(|job| {
                            job.standing == Standing::Running && job.serial == leased.job.serial
                        });
                        assert!(leased.job.serial.is_none() || rivals.count() == 1);
                        started.lock().unwrap().push(leased.job.id);
                        assert!(settle(&jobs, &leased, Settle::Remove));
                    }
                }
            });
        }
    });
    let started = started.into_inner().unwrap();
    assert_eq!(
        (started.len(), HashSet::<u64>::from_iter(started).len()),
        (240, 240)
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_serial_key_goes_to_its_oldest_job_but_never_away_from_one_that_was_leased() {
    let url = database();
    let jobs = queue(&open(&url));
    let take = || lease(&jobs, &["a"], 10);
    let fail = || Settle::Fail { notes: "".into() };
    let retry = || change(&jobs, 1, |job| job.standing = Standing::Waiting);
    jobs.add(vec![serial("k"), serial("k"), serial("k")])
        .unwrap();
    assert!(settle(&jobs, &take()[0], fail()));
    assert_eq!(ids(&take()), [2]);
    retry();
    assert_eq!(ids(&take()), [0; 0]);
    lapse_all(&url);
    let second = take();
    assert_eq!(ids(&second), [2]);
    let again = Settle::Again {
        due: 0,
        priority: Priority::High,
        dormant: false,
        notes: "".into(),
    };
    assert!(settle(&jobs, &second[0], again));
    for id in [1, 2, 3] {
        let leased = take();
        assert_eq!(ids(&leased), [id]);
        assert!(settle(&jobs, &leased[0], Settle::Remove));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_unique_key_is_held_across_processes_until_its_job_fails() {
    let url = database();
    let (one, other) = (queue(&open(&url)), queue(&open(&url)));
    let unique = |kind| Job {
        unique: Some("k\0".into()),
        ..job(kind)
    };
    let answers = |queue: &Arc<dyn Queue>, jobs| {
        let added = queue.add(jobs).unwrap().into_iter();
        added
            .map(|added| (added.id, added.duplicate))
            .collect::<Vec<_>>()
    };
    let first = answers(&one, vec![unique("a"), unique("b"), unique("a")]);
    assert_eq!(first, [(1, false), (2, false), (1, true)]);
    assert_eq!(answers(&other, vec![unique("a")]), [(1, true)]);
    assert!(settle(
        &one,
        &lease(&one, &["a"], 1)[0],
        Settle::Fail { notes: "".into() }
    ));
    assert!(!answers(&other, vec![unique("a")])[0].1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_edit_starts_over_if_its_job_changes_meanwhile() {
    let url = database();
    let (editor, worker) = (queue(&open(&url)), queue(&open(&url)));
    editor.add(vec![job("a")]).unwrap();
    let mut seen = Vec::new();
    let mut decide = |job: &Job| {
        seen.push(job.standing);
        lease(&worker, &["a"], 1);
        Edit::Replace(Job {
            paused: true,
            ..job.clone()
        })
    };
    assert!(editor.edit(1, &mut decide).unwrap());
    assert_eq!(seen, [Standing::Waiting, Standing::Running]);
    let job = editor.get(1).unwrap().unwrap();
    assert!(job.paused && job.standing == Standing::Running);
    assert!(editor.is_busy(&["a".into()], 0).unwrap());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_cancel_and_a_new_job_reach_another_process_by_notification_or_by_polling_alone() {
    for (notifications, interval) in [(true, HOUR), (false, Duration::from_millis(50))] {
        let builder = builder(&database())
            .notifications(notifications)
            .poll_interval(interval);
        let [worker, other] = [(); 2].map(|()| queue(&builder.clone().open().unwrap()));
        let (_wake, wakings) = watch(&worker);
        next(&wakings);
        other.add(vec![job("a")]).unwrap();
        next(&wakings);
        let leased = lease(&worker, &["a"], 1).remove(0);
        change(&other, 1, |job| job.cancelled = true);
        assert!(leased.stop.wait_timeout(PATIENCE));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_paused_queue_leases_nothing_in_any_process_and_other_queues_go_on() {
    let url = database();
    let store = open(&url);
    let (jobs, apart) = (queue(&store), store.queue("apart").unwrap().unwrap());
    jobs.add(vec![job("a")]).unwrap();
    apart.add(vec![job("a")]).unwrap();
    queue(&open(&url)).set_paused(true).unwrap();
    assert!(lease(&jobs, &["a"], 10).is_empty());
    assert_eq!(
        (ids(&lease(&apart, &["a"], 10)), apart.get(1).unwrap()),
        (vec![2], None)
    );
    queue(&open(&url)).set_paused(false).unwrap();
    assert_eq!(ids(&lease(&jobs, &["a"], 10)), [1]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_dropped_queue_gives_up_its_jobs_though_its_store_lives() {
    let store = open(&database());
    let jobs = queue(&store);
    jobs.add(vec![job("a")]).unwrap();
    let leased = lease(&jobs, &["a"], 1).remove(0);
    drop(jobs);
    assert!(leased.stop.is_stopped());
    assert_eq!(lease(&queue(&store), &["a"], 1)[0].job.interruptions, 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn finished_jobs_leave_no_rows_but_a_history_of_bounded_size() {
    let url = database();
    let jobs = queue(&open(&url));
    jobs.add(vec![job("a"); 1000]).unwrap();
    for leased in lease(&jobs, &["a"], 1000).chunks(10) {
        let finish = |leased: &Lease| Settlement {
            id: leased.job.id,
            fence: leased.fence,
            settle: Settle::Remove,
            execution: Some(Execution {
                job: leased.job.id,
                kind: "a".into(),
                attempt: 1,
                started: 1,
                ended: 2,
                ending: Ending::Succeeded,
                error: None,
            }),
        };
        let settled: Vec<_> = leased.iter().map(finish).collect();
        assert_eq!(
            jobs.exchange(&settled, &want(&[], 0)).unwrap().refused,
            [0; 0]
        );
        assert_eq!(
            jobs.exchange(&settled, &want(&[], 0))
                .unwrap()
                .refused
                .len(),
            10
        );
    }
    let kept: Vec<_> = jobs
        .history(None, 1000)
        .unwrap()
        .iter()
        .map(|entry| entry.job)
        .collect();
    assert!((100..150).contains(&kept.len()), "{} are kept", kept.len());
    assert!(kept.iter().copied().eq((1..=1000).rev().take(kept.len())));
    assert_eq!(jobs.history(Some(995), 10).unwrap().len(), 1);
    assert_eq!(count(&url, "holdfast.jobs"), 0);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn jobs_added_in_a_unit_exist_only_if_it_commits_and_hold_nobody_up_meanwhile() {
    let url = database();
    let jobs = queue(&open(&url));
    let units = UnitFactory::new(Postgres::connect(&*url).unwrap());
    let mut unit = units.begin().unwrap();
    jobs.add_within(vec![job("a")], &mut unit).unwrap();
    unit.rollback().unwrap();

    jobs.add(vec![serial("k")]).unwrap();
    let mut unit = units.begin().unwrap();
    let id = jobs.add_within(vec![serial("k")], &mut unit).unwrap()[0].id;
    let earlier = lease(&jobs, &["a"], 10);
    assert_eq!(ids(&earlier), [2]);
    assert!(settle(&jobs, &earlier[0], Settle::Remove));
    assert!(lease(&jobs, &["a"], 10).is_empty());
    unit.commit().unwrap();
    assert_eq!(ids(&lease(&jobs, &["a"], 10)), [id]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_unit_gives_up_on_a_unique_key_that_another_open_unit_has_and_keeps_its_own_settings() {
    let url = database();
    let jobs = queue(&open(&url));
    let units = UnitFactory::new(Postgres::connect(&*url).unwrap());
    let unique = Job {
        unique: Some("u".into()),
        ..job("a")
    };
    let [mut first, mut second] = [(); 2].map(|()| units.begin().unwrap());
    jobs.add_within(vec![unique.clone()], &mut first).unwrap();
    let setting = first.query_one("SHOW lock_timeout", &[]).unwrap();
    assert_eq!(setting.get::<_, &str>(0), "0");

    // So that this test fails instead of hanging.
    let limit = format!("SET statement_timeout = {}", PATIENCE.as_millis());
    second.batch_execute(&limit).unwrap();
    let error = jobs.add_within(vec![unique], &mut second).unwrap_err();
    assert!(error.to_string().contains("lock timeout"), "{error}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_unit_on_another_database_is_refused_even_if_that_has_a_store() {
    let (jobs, elsewhere) = (queue(&open(&database())), database());
    let units = UnitFactory::new(Postgres::connect(&*elsewhere).unwrap());
    for _with_a_store_the_second_time in 0..2 {
        let error = jobs
            .add_within(vec![job("a")], &mut units.begin().unwrap())
            .unwrap_err();
        assert_eq!(error.kind(), StoreErrorKind::Unavailable);
        assert!(
            error
                .to_string()
                .contains("database of the scheduler's store"),
            "{error}"
        );
        drop(open(&elsewhere));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_large_exchange_passes_serial_turns_names_stale_jobs_and_keeps_no_lease_if_it_fails() {
    let url = database();
    let jobs = queue(&open(&url));
    let mut batch = vec![job("a"); 300];
    batch.extend([serial("k"), serial("k"), job("b")]);
    jobs.add(batch).unwrap();
    let remove = |leased: &Lease| Settlement {
        id: leased.job.id,
        fence: leased.fence + u64::from(leased.job.id == 5),
        settle: Settle::Remove,
        execution: None,
    };
    let settled: Vec<_> = lease(&jobs, &["a"], 1000).iter().map(remove).collect();
    let exchanged = jobs.exchange(&settled, &want(&["a"], 10)).unwrap();
    assert_eq!(
        (ids(&exchanged.leases), exchanged.refused),
        (vec![302], vec![5])
    );

    jobs.add(vec![job("a"); 300]).unwrap();
    let settled: Vec<_> = lease(&jobs, &["a"], 1000).iter().map(remove).collect();
    execute(
        &url,
        "CREATE TABLE pin (job bigint, queue bytea, FOREIGN KEY (job, queue) REFERENCES holdfast.jobs);
        INSERT INTO pin VALUES (400, 'default')",
    );
    jobs.exchange(&settled, &want(&["b"], 10)).unwrap_err();
    execute(&url, "DELETE FROM pin");
    let exchanged = jobs.exchange(&settled, &want(&["b"], 10)).unwrap();
    assert_eq!(
        (ids(&exchanged.leases), exchanged.refused),
        (vec![303], vec![])
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn stale_and_repeated_settlements_remove_none_of_the_jobs_between_them() {
    // Each pair is a job, and how far its fence is off.
    for (settled, left) in [
        (&[(1, 0), (2, 1), (3, 0)][..], &[2, 4][..]),
        (&[(1, 0), (2, 1), (2, 0), (4, 0)], &[3]),
        (&[(1, 0), (1, 0), (3, 0)], &[2, 4]),
    ] {
        let jobs = queue(&open(&database()));
        jobs.add(vec![job("a"); 4]).unwrap();
        let fence = lease(&jobs, &["a"], 4)[0].fence;
        let settled = settled.iter().map(|&(id, off)| Settlement {
            id,
            fence: fence - off,
            settle: Settle::Remove,
            execution: None,
        });
        jobs.exchange(&Vec::from_iter(settled), &want(&[], 0))
            .unwrap();
        let stored = jobs.list(0, 9).unwrap();
        assert_eq!(Vec::from_iter(stored.iter().map(|job| job.id)), left);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_plan_made_while_the_queue_was_idle_does_not_scan_a_later_backlog() {
    let url = database();
    let jobs = queue(&open(&url));
    execute(&url, "VACUUM ANALYZE holdfast.jobs");
    for backlog in [1, 5000] {
        jobs.add(vec![job("a"); backlog]).unwrap();
        assert!(settle(&jobs, &lease(&jobs, &["a"], 1)[0], Settle::Remove));
    }
    drop(jobs);
    let reported = "pg_stat_user_tables WHERE relname = 'jobs' AND n_tup_del = 2";
    until("the server has counted", || count(&url, reported) == 1);
    let few_read = format!("{reported} AND idx_tup_fetch + seq_tup_read < 100");
    assert_eq!(count(&url, &few_read), 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn imported_jobs_keep_their_ids_even_where_two_queues_share_them() {
    let store = open(&database());
    let [one, other] = ["one", "other"].map(|name| store.queue(name).unwrap().unwrap());
    let large = "x".repeat(3 << 20);
    let jobs = vec![
        Job {
            id: 50,
            interruptions: 2,
            payload: (*large).into(),
            ..serial("k")
        },
        Job {
            id: 51,
            payload: large.into(),
            ..serial("k")
        },
        Job {
            id: 52,
            standing: Standing::Failed,
            notes: "why".into(),
            ..job("a")
        },
        Job {
            id: 53,
            paused: true,
            cancelled: true,
            unique: Some("u".into()),
            ..job("a")
        },
    ];
    for queue in [&one, &other, &one] {
        queue.import(jobs.clone()).unwrap();
        assert!(queue.list(0, 10).unwrap() == jobs);
    }
    assert_eq!(store.queue_names().unwrap().len(), 2);
    let [first, twin] = [&one, &other].map(|queue| lease(queue, &["a"], 10));
    assert_eq!((ids(&first), ids(&twin)), (vec![50], vec![50]));
    assert!(settle(&one, &first[0], Settle::Remove));
    change(&one, 53, |job| job.paused = false);
    assert_eq!(ids(&lease(&one, &["a"], 10)), [51, 53]);
    assert!(settle(&other, &twin[0], Settle::Release));
    assert!(other.list(0, 10).unwrap() == jobs);
    assert!(other.add(vec![job("a")]).unwrap()[0].id > 53);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_pause_from_another_process_reaches_jobs_that_are_leased_and_have_not_started() {
    let url = database();
    let (holder, other) = (open(&url), open(&url));
    let (jobs, others) = (queue(&holder), queue(&other));
    jobs.add(vec![job("a"), job("a")]).unwrap();
    let leases = lease(&jobs, &["a"], 2);
    let may_start = || [0, 1].map(|at| jobs.holds(leases[at].job.id, leases[at].fence));
    let mut pause = |job: &Job| {
        Edit::Replace(Job {
            paused: true,
            ..job.clone()
        })
    };
    others.edit(leases[0].job.id, &mut pause).unwrap();
    until("the pause is seen", || may_start() == [false, true]);
    others.set_paused(true).unwrap();
    assert_eq!(may_start(), [false, false]);
    let jobs = holdfast::scheduler::StoredJobs::open(other.clone(), "default").unwrap();
    let id = holdfast::scheduler::JobId::Stored(leases[1].job.id);
    jobs.cancel(id).unwrap();
    assert_eq!(may_start(), [false, true], "a cancel is carried out");
    assert!(leases[1].stop.is_stopped());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_history_stays_bounded_when_jobs_are_only_ever_cancelled() {
    let (url, clock) = (database(), holdfast::testing::ManualClock::new());
    let kind = holdfast::scheduler::Kind::<()>::new("timer");
    let scheduler = holdfast::Scheduler::builder()
        .store(open(&url))
        .clock(clock);
    let scheduler = scheduler
        .history(8)
        .handle(&kind, |(), _| Ok(()))
        .build()
        .unwrap();
    for _ in 0..60 {
        let timer = scheduler.durable(&kind, &()).delay(HOUR).schedule();
        timer.unwrap().cancel().unwrap();
    }
    until("it is pruned", || count(&url, "holdfast.history") <= 10);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_copy_to_a_queue_that_has_given_an_id_to_another_job_copies_nothing() {
    let (from, to) = (open(&database()), open(&database()));
    queue(&from).add(vec![job("a"), job("a")]).unwrap();
    queue(&to).add(vec![job("b")]).unwrap();
    let refused = holdfast::store::copy(&from, &to).unwrap_err();
    assert!(refused.to_string().contains("a different job"), "{refused}");
    assert_eq!(queue(&to).list(0, 10).unwrap().len(), 1);
}
