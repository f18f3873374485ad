//! Recovery that goes on in the background.

use std::time::Duration;

use holdfast::Outcome::*;
use holdfast::Recovery::Continue;
use holdfast::Retry;

use crate::common::next;
use crate::rig::inbox;

const SECOND: Duration = Duration::from_secs(1);

on_every_store! {
    fn what_is_free_now_and_what_becomes_free_later_is_recovered(rig) {
        let (tx, (tell, told)) = (rig.tx(), inbox());
        rig.crash("S5").run_and_die(&rig.tx());
        let recovering = tx.keep_recovering(Continue, tell).unwrap();
        rig.expect(&next(&told), "S5 P0 P1 P2 P3 P4 P5", Success);

        assert_eq!(rig.clock.wait_for_sleeper(), SECOND);
        rig.fail("S1").crash("U0").run_and_die(&rig.tx());
        rig.clock.advance(SECOND);
        rig.expect(&next(&told), "U0", Failed);

        drop((recovering, tx));
        assert!(told.recv().is_err(), "the thread ends, and drops the callback");
    }

    fn a_run_that_stays_stuck_is_tried_ever_more_rarely(rig) {
        let (tx, (tell, told)) = (rig.tx(), inbox());
        let _ = rig.fail("S0").fail("U0").fail("U0").fail("U0").tx().run(Vec::new());
        rig.trace();
        tx.keep_recovering(Continue, tell).unwrap().detach();
        for wait in [5, 10] {
            rig.expect(&next(&told), "U0", Stuck);
            for _ in 0..wait {
                rig.clock.wait_for_sleeper();
                assert!(told.try_recv().is_err());
                rig.clock.advance(SECOND);
            }
        }
        rig.expect(&next(&told), "U0", Failed);
    }

    fn a_run_that_waits_to_retry_holds_up_no_other(rig) {
        let (tx, (tell, told)) = (rig.tx_with(&[1], |step| step.retry(Retry::forever())), inbox());
        rig.crash("S1").run_and_die(&tx);
        rig.crash("S5").run_and_die(&tx);
        rig.fail("S1");
        let _recovering = tx.keep_recovering(Continue, tell).unwrap();
        rig.expect(&next(&told), "S1 S5 P0 P1 P2 P3 P4 P5", Success);
        assert!(tx.shutdown(Duration::MAX));
    }
}

#[test]
fn a_callback_that_holds_the_transaction_is_dropped_with_the_guard() {
    let (tx, (tell, told)) = (crate::rig::Rig::memory().tx(), inbox());
    let held = tx.clone();
    drop(
        tx.keep_recovering(Continue, move |report| tell(held.discard(report.run_id())))
            .unwrap(),
    );
    assert!(
        told.recv_timeout(crate::common::PATIENCE)
            .is_err_and(|end| end == std::sync::mpsc::RecvTimeoutError::Disconnected)
    );
}
