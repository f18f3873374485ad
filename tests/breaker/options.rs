//! What `build` refuses.

use std::time::Duration;

use holdfast::breaker::{BreakerBuilder, KeyedBreakers, Permit};
use holdfast::executor::Pool;
use holdfast::{Breaker, BreakerState};

use crate::{SECOND, fail, refusal};

fn api() -> BreakerBuilder {
    Breaker::builder("api")
}

#[test]
fn an_invalid_option_is_named() {
    let cases = [
        ("name", Breaker::builder("")),
        ("error_threshold", api().error_threshold(0)),
        ("success_threshold", api().success_threshold(0)),
        (
            "invocation_timeout",
            api().invocation_timeout(Duration::ZERO),
        ),
        ("reset_timeout", api().reset_timeout(Duration::ZERO)),
        ("trial_timeout", api().trial_timeout(Duration::ZERO)),
        ("max_reset_timeout", api().max_reset_timeout(SECOND)),
        ("max_concurrent", api().max_concurrent(0)),
        ("max_abandoned", api().max_abandoned(0)),
        ("max_abandoned", api().max_abandoned(3).workers(2)),
        ("workers", api().workers(0)),
        ("workers", api().workers(2).executor(Pool::new("mine", 2))),
        ("failure_rate", api().failure_rate(0.0, 10)),
        ("failure_rate", api().failure_rate(50.0, 10)),
        ("failure_rate", api().failure_rate(f64::NAN, 10)),
        ("failure_rate", api().failure_rate(0.5, 0)),
        ("failure_rate", api().failure_rate(0.5, 1_000_001)),
        ("minimum_calls", api().minimum_calls(5)),
        (
            "minimum_calls",
            api().failure_rate(0.5, 10).minimum_calls(0),
        ),
        (
            "minimum_calls",
            api().failure_rate(0.5, 10).minimum_calls(11),
        ),
    ];
    for (option, builder) in cases {
        let error = builder.clone().build().unwrap_err();
        assert_eq!(error.option(), option);
        assert!(error.to_string().contains(option));
        assert_eq!(builder.build_keyed(1).unwrap_err(), error);
    }
    assert_eq!(
        api().build_keyed(0).unwrap_err().to_string(),
        "cannot build breaker \"api\": `capacity` must be more than zero"
    );
}

#[test]
fn the_largest_values_mean_never() {
    let builder = api()
        .invocation_timeout(Duration::MAX)
        .reset_timeout(Duration::MAX);
    let breaker = builder
        .max_abandoned(usize::MAX)
        .max_concurrent(usize::MAX)
        .build()
        .unwrap();
    assert_eq!(breaker.call(|| Ok::<_, ()>(1)), Ok(1));
    fail(&breaker).or(fail(&breaker)).unwrap_err();
    assert_eq!(
        (breaker.state(), refusal(&breaker)),
        (BreakerState::Open, SECOND * 10)
    );
}

const _: fn() = || {
    fn crosses_threads<T: Send + Sync + 'static>() {}
    crosses_threads::<(Breaker, BreakerBuilder, KeyedBreakers, Permit)>();
};
