//! Data that changes type, cannot be stored, or comes from the caller.

use holdfast::Outcome::*;
use holdfast::Recovery::Continue;
use holdfast::store::{Change, Key, MemoryStore, Reason, Record, Store, StoreErrorKind, Write};
use holdfast::transaction::{Error, Status};
use holdfast::{DataError, Step, Transaction};
use serde::{Deserialize, Serialize};

use crate::rig::{Rig, engine_error, errors};

/// The rig's transaction name and step ids, over a number instead of a list.
fn over_a_number(rig: &Rig) -> holdfast::transaction::Builder<u64, u32> {
    let add = |id| {
        Step::new(id, |sum: &mut u64, _| {
            *sum += 100;
            Ok(())
        })
    };
    Transaction::builder("six")
        .steps((0..4).map(add))
        .store(rig.store.clone())
}

/// RON writes an untagged 128-bit number, and serde cannot read it back.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum OneWay {
    Text(String),
    Wide(u128),
}

#[derive(Serialize, Deserialize)]
struct Nest(Option<Box<Nest>>);

/// Runs a step that spoils the data, and returns the report with the data that the undos recorded.
fn spoil<D>(rig: &Rig, good: D, spoil: fn(&mut D)) -> (holdfast::Report<D>, Vec<String>)
where
    D: Serialize + serde::de::DeserializeOwned + Send + 'static,
{
    let (tell, told) = crate::rig::inbox();
    let store = rig.store.clone();
    let first = Step::new("spoil", move |data: &mut D, _| {
        spoil(data);
        Ok(())
    });
    let first = first.undo(move |_, cx| {
        tell(
            store
                .read(&Key::new("run:data", cx.run_id().as_str()))?
                .unwrap()
                .data
                .to_string(),
        );
        Ok(())
    });
    let second = Step::new("never", |_, _| panic!("its record was refused"))
        .undo(|_, _| panic!("it never ran"));
    let tx = Transaction::builder("data")
        .steps([first, second])
        .store(rig.store.clone())
        .build()
        .unwrap();
    (tx.run(good), told.try_iter().collect())
}

on_every_store! {
    fn stored_data_that_no_longer_fits_is_kept_and_reported(rig) {
        rig.crash("S2").run_and_die(&rig.tx());
        let tx = over_a_number(rig).build().unwrap();
        let report = tx.recover(Continue).unwrap().remove(0);
        assert_eq!((report.outcome(), report.data()), (Stuck, None));
        assert!(matches!(engine_error(&report), Error::Data(DataError::Read(_))));
        assert_eq!(tx.runs().unwrap()[0].data_text(), "[0,1]");
        assert_eq!(rig.recover(&rig.tx(), Continue).outcome(), Success);
    }

    fn the_callers_data_replaces_stored_data_that_need_not_parse(rig) {
        rig.crash("S2").run_and_die(&rig.tx());
        rig.crash("S3").run_and_die(&rig.tx());
        rig.writes();
        let tx = over_a_number(rig).build().unwrap();
        let reports = tx.recovery(Continue).with_data(|run| run.data_text().len() as u64).run().unwrap();
        assert_eq!(reports.into_iter().map(|report| report.into_result().unwrap()).collect::<Vec<_>>(), [205, 107]);
        assert!(matches!(&rig.writes()[0].change, Change::Put(record) if &*record.data == "5"));
    }

    fn older_data_is_converted_once_and_other_versions_are_kept(rig) {
        rig.crash("S2").run_and_die(&rig.tx());
        let report = over_a_number(rig).version(2).build().unwrap().recover(Continue).unwrap().remove(0);
        assert!(matches!(engine_error(&report), Error::Version { stored: 1, current: 2 }));
        let refusing = over_a_number(rig).version(2).upgrade(1, |_: Vec<u32>| Err("too old".into()));
        assert_eq!(errors(&refusing.build().unwrap().recover(Continue).unwrap()[0]), ["too old"]);

        let stall = Step::new(9, |_, cx| { cx.suspend(); Ok(()) });
        let new = over_a_number(rig).step(stall).version(2).upgrade(1, |old: Vec<u32>| Ok(old.len() as u64)).build().unwrap();
        assert_eq!(new.recover(Continue).unwrap()[0].data(), Some(&202));
        let run = new.runs().unwrap().remove(0);
        assert_eq!((run.version, run.data_text()), (2, "202"));
        let downgraded = over_a_number(rig).step(Step::new(9, |_, _| Ok(()))).build().unwrap();
        assert!(matches!(engine_error(&downgraded.retry(&run.id).unwrap()), Error::Version { stored: 2, current: 1 }));
    }

    fn data_that_would_not_read_back_is_refused_and_the_undo_records_the_last_good(rig) {
        let (report, recorded) = spoil(rig, OneWay::Text("good".into()), |data| *data = OneWay::Wide(u128::MAX));
        assert!(matches!(engine_error(&report), Error::Data(DataError::ReadBack(_))), "{report}");
        assert_eq!((report.outcome(), report.errors().len(), recorded), (Failed, 1, vec![r#""good""#.to_owned()]));

        let deepen = |nest: &mut Nest| (0..500).for_each(|_| nest.0 = Some(Box::new(Nest(nest.0.take()))));
        let (report, recorded) = spoil(rig, Nest(None), deepen);
        assert!(matches!(engine_error(&report), Error::Data(_)), "{report}");
        assert_eq!((report.outcome(), recorded), (Failed, vec!["(None)".to_owned()]));
        rig.expect_empty_store();
    }

    fn text_of_any_kind_stays_text(rig) {
        let hostile = "\"),\n(at:Ended(Success)) // \\ \0 \u{1b}[31m \u{2028} 'é' r#\"\"#";
        let ask = Step::new(hostile, |_: &mut String, cx| { cx.suspend(); Ok(()) });
        let tx = Transaction::builder(hostile).step(ask).store(rig.store.clone()).build().unwrap();
        assert_eq!(tx.prepare(hostile.to_owned()).key(hostile).run().status(), Status::Suspended { until: None });
        let run = tx.runs().unwrap().remove(0);
        assert_eq!([run.id.as_str(), &run.data::<String>().unwrap(), &run.place.unwrap().0], [hostile; 3]);
    }

    fn a_stores_content_can_be_copied_to_another(rig) {
        let source = Rig::journal();
        source.crash("S2").run_and_die(&source.tx());
        let _ = source.tx().prepare(Vec::new()).key("done").run();
        assert_eq!(holdfast::store::copy(&source.store, &rig.store).unwrap(), 2);
        assert_eq!(holdfast::store::copy(&source.store, &rig.store).unwrap(), 2);
        assert!(rig.tx().prepare(Vec::new()).key("done").run().is_duplicate());
        let _ = rig.crash("S4").recover(&rig.tx(), Continue);
        rig.restart();
        assert!(holdfast::store::copy(&source.store, &rig.store).unwrap_err().to_string().contains("already holds"));
        rig.expect(&rig.recover(&rig.tx(), Continue), "S4 S5 P0 P1 P2 P3 P4 P5", Success);
    }
}

#[test]
fn data_past_the_size_limit_is_refused_and_the_run_undone() {
    let (report, recorded) = spoil(&Rig::memory(), "small".to_owned(), |text| {
        *text = "x".repeat(64 << 20)
    });
    assert!(
        matches!(engine_error(&report), Error::Store(error) if error.kind() == StoreErrorKind::TooLarge)
    );
    assert_eq!(
        (report.outcome(), recorded),
        (Failed, vec![r#""small""#.to_owned()])
    );
}

#[test]
fn a_record_that_makes_no_sense_is_reported_and_never_acted_on() {
    let rig = Rig::memory();
    rig.crash("S2").run_and_die(&rig.tx());
    let (key, record) = rig.store.list("run:six").unwrap().remove(0);
    for state in [
        "",
        "(at:Action(6))",
        "(at:Action(18446744073709551615))",
        "(at:Action(1),ran:[(from:0,to:3)])",
        "(at:Action(2),group:Some((0,99)))",
        "(at:Undo(down_to:0,then:Fail),ran:[(from:2,to:2)])",
        "(at:Post(3))",
        "(at:Ended(Success))",
        "(at:Action(2),from_the_future:true)",
    ] {
        let broken = Record::new(record.head.clone(), state, "[]");
        rig.store
            .write(vec![Write::new(
                key.clone(),
                Change::Put(broken.clone()),
                Reason::Step,
            )])
            .unwrap();
        let report = rig.recover(&rig.tx(), Continue);
        rig.expect(&report, "", Stuck);
        assert!(
            matches!(engine_error(&report), Error::BadRecord(_)),
            "{state}"
        );
        assert_eq!(rig.store.read(&key).unwrap(), Some(broken));
        assert_eq!(rig.tx().runs().unwrap()[0].errors.len(), 1);
    }
    rig.tx().discard(&key.id).unwrap();
    rig.expect_empty_store();
}

#[test]
fn ids_of_any_serde_type_are_matched_by_their_text() {
    #[derive(Debug, PartialEq, Serialize)]
    enum Id {
        Fetch,
    }
    fn park<I: PartialEq + std::fmt::Debug + Serialize + Send + Sync + 'static>(
        id: I,
        store: &MemoryStore,
    ) -> Transaction<(), I> {
        let step = Step::new(id, |_: &mut (), cx| {
            if cx.input::<()>()?.is_none() {
                cx.suspend();
            }
            Ok(())
        });
        Transaction::builder("ids")
            .step(step)
            .store(store.clone())
            .build()
            .unwrap()
    }
    let store = MemoryStore::new();
    let parked = park(Id::Fetch, &store).run(());
    assert_eq!(
        park('F', &store).retry(parked.run_id()).unwrap().status(),
        Status::Stuck
    );
    assert_eq!(
        park("Fetch", &store)
            .resume(parked.run_id(), ())
            .unwrap()
            .unwrap()
            .outcome(),
        Success
    );
}
