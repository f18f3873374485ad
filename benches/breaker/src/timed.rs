//! A call on another thread with a timeout: how long it takes, and the CPU that the process spends.

use std::sync::mpsc::sync_channel;
use std::time::Duration;

use cpu_time::ProcessTime;
use harness::{Row, seconds};
use holdfast::Breaker;
use holdfast::executor::Task;
use tokio::runtime::{Builder, Runtime};

const TIMEOUT: Duration = Duration::from_secs(1);
const PAUSE: Duration = Duration::from_micros(300);

type Work = fn() -> u64;

#[derive(Clone, Copy)]
struct Load {
    callers: usize,
    calls: u64,
    work: Work,
    /// Between one caller's calls.
    pause: Duration,
}

/// Microseconds of wall time a call, and of CPU time.
fn micros(load: Load, call: impl Fn(Work) -> u64 + Sync) -> [f64; 2] {
    let one = |_| {
        std::thread::sleep(load.pause);
        call(load.work)
    };
    let caller = || assert_eq!((0..load.calls).map(one).sum::<u64>(), load.calls);
    let cpu = ProcessTime::now();
    let wall = seconds(|| {
        std::thread::scope(|scope| (0..load.callers).for_each(|_| drop(scope.spawn(caller))));
    });
    // Whatever spins on after the last call is part of the cost.
    std::thread::sleep(Duration::from_millis(2));
    let calls = load.calls as f64 * load.callers as f64;
    [wall, cpu.elapsed().as_secs_f64()].map(|total| total * 1e6 / calls)
}

fn by_channel(work: Work, execute: impl FnOnce(Task)) -> u64 {
    let (done, result) = sync_channel(1);
    execute(Box::new(move || done.send(work()).unwrap()));
    result.recv_timeout(TIMEOUT).unwrap()
}

fn row(title: &str, load: Load, figure: usize, target: f64) {
    let breaker = Breaker::builder("bench")
        .invocation_timeout(TIMEOUT)
        .build()
        .unwrap();
    let pool = threadpool::ThreadPool::new(load.callers);
    // The first hands off least for one caller; the second is what tokio advises for many.
    let [local, threaded] = [Builder::new_current_thread(), Builder::new_multi_thread()]
        .map(|mut runtime| runtime.enable_time().build().unwrap());
    let ours = |work: Work| breaker.call(move || Ok::<_, ()>(work())).unwrap();
    let blocking = |tokio: &Runtime, work: Work| {
        let timed =
            async { tokio::time::timeout(TIMEOUT, tokio::task::spawn_blocking(work)).await };
        tokio.block_on(timed).unwrap().unwrap()
    };
    let pooled = |work| by_channel(work, |task| pool.execute(task));
    let spawned = |work| by_channel(work, |task| drop(std::thread::spawn(task)));
    Row::cost(title, "µs a call")
        .with("holdfast", || micros(load, ours)[figure])
        .against("tokio spawn_blocking", target, || {
            micros(load, |work| blocking(&local, work))[figure]
        })
        .against("tokio spawn_blocking, multi-thread", target, || {
            micros(load, |work| blocking(&threaded, work))[figure]
        })
        .against("a thread a call", target, || micros(load, spawned)[figure])
        .against("threadpool", target, || micros(load, pooled)[figure])
        .run();
}

pub fn rows() {
    const WALL: usize = 0;
    const CPU: usize = 1;
    let empty = Load {
        callers: 1,
        calls: 4000,
        work: || 1,
        pause: Duration::ZERO,
    };
    let crowd = Load {
        callers: 16,
        calls: 250,
        ..empty
    };
    let sparse = Load {
        calls: 400,
        pause: PAUSE,
        ..empty
    };
    let work = || {
        std::thread::sleep(PAUSE);
        1
    };
    let slow = Load {
        calls: 400,
        work,
        ..empty
    };
    row("timed call, empty: time", empty, WALL, 2.0);
    row("timed call, empty: CPU", empty, CPU, 1.0);
    row("timed call, 16 callers: time", crowd, WALL, 1.0);
    row("timed call, 300 µs apart: CPU", sparse, CPU, 1.0);
    row("timed call, blocking for 300 µs: CPU", slow, CPU, 1.0);
}
