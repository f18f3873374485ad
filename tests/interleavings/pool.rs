//! The pool loses no task and no wake-up.

use holdfast::executor::{Executor, Pool};
use shuttle::sync::mpsc::channel;
use shuttle::thread;

use crate::explore;

#[test]
fn every_task_runs_once_though_the_pool_is_dropped() {
    explore(|| {
        let pool = Pool::new("pool", 2);
        let (done, results) = channel();
        for id in 0..3 {
            let (pool, done) = (pool.clone(), done.clone());
            thread::spawn(move || pool.execute(Box::new(move || done.send(id).unwrap())));
        }
        drop((pool, done));
        let mut ids: Vec<_> = results.iter().collect();
        ids.sort();
        assert_eq!(ids, [0, 1, 2]);
    });
}
