//! Commands on runs.

use holdfast::BoxError;
use holdfast::transaction::{Inspector, RunInfo, Status};
use serde_json::Value;

use crate::output::{Answer, Fields, time, word};
use crate::{Place, Verb};

pub fn list(place: &Place, transaction: Option<&str>, ended_too: bool) -> Result<Answer, BoxError> {
    let mut runs = Inspector::new(&place.open(false)?).runs()?;
    runs.retain(|run| transaction.is_none_or(|name| run.transaction == name));
    runs.retain(|run| ended_too || !matches!(run.status, Status::Ended(_)));
    Ok(Answer::Table {
        columns: &[
            "transaction",
            "id",
            "started",
            "status",
            "step",
            "phase",
            "why",
        ],
        rows: runs.iter().map(|run| fields(run, place)).collect(),
        when_empty: if ended_too {
            "No runs."
        } else {
            "No unfinished runs."
        }
        .to_owned(),
    })
}

pub fn one(
    verb: Verb,
    place: &Place,
    transaction: Option<&str>,
    id: &str,
) -> Result<Answer, BoxError> {
    let store = place.open(verb != Verb::Show)?;
    let inspector = Inspector::new(&store);
    let names = transaction.map_or_else(
        || inspector.transactions(),
        |name| Ok(vec![name.to_owned()]),
    )?;
    let found = names
        .iter()
        .filter_map(|name| inspector.run(name, id).transpose());
    let run = match &mut found.collect::<Result<Vec<_>, _>>()? {
        runs if runs.len() > 1 => {
            return Err(format!(
                "several transactions have a run {id:?}; choose with --transaction"
            )
            .into());
        }
        runs => runs
            .pop()
            .ok_or_else(|| format!("there is no run {id:?}; see `holdfast list runs --all`"))?,
    };
    Ok(match verb {
        Verb::Show => {
            let mut fields = fields(&run, place);
            fields.retain(|(name, _)| *name != "why");
            fields.push(("data", run.data_text().into()));
            Answer::Item(fields)
        }
        Verb::Retry if matches!(run.status, Status::Suspended { .. }) => {
            return Err(
                format!("run {id:?} is suspended, not stuck: only its app can resume it").into(),
            );
        }
        Verb::Retry => {
            inspector.retry(&run.transaction, id)?;
            Answer::Done(if run.owned {
                "The run's owner will try it again."
            } else {
                "The app's next recovery will try the run again."
            })
        }
        Verb::Discard => {
            inspector.discard(&run.transaction, id)?;
            Answer::Done("The run is discarded. Nothing was undone.")
        }
    })
}

fn fields(run: &RunInfo, place: &Place) -> Fields {
    let (status, until) = match run.status {
        Status::Ended(outcome) => (word(outcome), None),
        Status::Suspended { until } => ("suspended".into(), until),
        Status::SetAside => ("set aside".into(), None),
        Status::Interrupted if !place.shows_claims() => ("unfinished".into(), None),
        other => (word(other), None),
    };
    let errors: Vec<String> = run.errors.iter().map(ToString::to_string).collect();
    vec![
        ("transaction", run.transaction.as_str().into()),
        ("id", run.id.as_str().into()),
        ("started", time(run.started_at)),
        ("status", status),
        ("until", until.map_or(Value::Null, time)),
        (
            "step",
            run.place.as_ref().map(|(step, _)| step.as_str()).into(),
        ),
        (
            "phase",
            run.place.as_ref().map(|(_, phase)| word(phase)).into(),
        ),
        ("attempts", run.attempts.into()),
        ("deaths", run.deaths.into()),
        ("owned", run.owned.into()),
        ("version", run.version.into()),
        ("why", errors.last().cloned().into()),
        ("errors", errors.into()),
    ]
}
