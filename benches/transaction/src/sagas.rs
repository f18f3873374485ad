//! steno and duroxide, with the same five steps.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use steno::{
    ActionContext, ActionError, ActionRegistry, DagBuilder, InMemorySecStore, Node,
    SagaCachedState, SagaCreateParams, SagaDag, SagaId, SagaName, SagaNodeEvent, SagaType,
    SecStore,
};

use crate::{Order, STEPS};

#[derive(Debug)]
struct Checkout;

impl SagaType for Checkout {
    type ExecContextType = ();
}

/// What steno is given to keep its events in.
#[derive(Clone, Copy, PartialEq)]
pub enum Keep {
    InMemory,
    Appending,
    /// Over a filled file, so that a sync changes no metadata.
    Overwriting,
}

/// Writes and syncs each event, on tokio's blocking threads so that sagas' syncs can overlap.
#[derive(Debug)]
struct SyncingStore(Arc<File>, AtomicU64);

impl SyncingStore {
    async fn append(&self, event: &impl serde::Serialize) {
        let (file, bytes) = (self.0.clone(), serde_json::to_vec(event).unwrap());
        let offset = self.1.fetch_add(bytes.len() as u64, Relaxed);
        let append = move || {
            file.write_all_at(&bytes, offset)
                .and_then(|()| file.sync_data())
        };
        tokio::task::spawn_blocking(append).await.unwrap().unwrap();
    }
}

#[async_trait::async_trait]
impl SecStore for SyncingStore {
    async fn saga_create(&self, params: SagaCreateParams) -> anyhow::Result<()> {
        self.append(&params).await;
        Ok(())
    }

    async fn record_event(&self, event: SagaNodeEvent) {
        self.append(&event).await;
    }

    async fn saga_update(&self, id: SagaId, update: SagaCachedState) {
        self.append(&(id, update)).await;
    }
}

async fn step<const N: usize>(cx: ActionContext<Checkout>) -> Result<Order, ActionError> {
    let mut order: Order = match N {
        0 => cx.saga_params()?,
        _ => cx.lookup(STEPS[N - 1])?,
    };
    order.steps_done += 1;
    Ok(order)
}

pub fn steno(runs: usize, callers: usize, keep: Keep) -> f64 {
    let folder = tempfile::tempdir().unwrap();
    let room = if keep == Keep::Overwriting {
        runs * 8192
    } else {
        0
    };
    let file = crate::logs::filled(&folder.path().join("events"), room);
    let store: Arc<dyn SecStore> = match keep {
        Keep::InMemory => Arc::new(InMemorySecStore::new()),
        _ => Arc::new(SyncingStore(Arc::new(file), AtomicU64::new(0))),
    };
    let actions = [
        steno::new_action_noop_undo(STEPS[0], step::<0>),
        steno::new_action_noop_undo(STEPS[1], step::<1>),
        steno::new_action_noop_undo(STEPS[2], step::<2>),
        steno::new_action_noop_undo(STEPS[3], step::<3>),
        steno::new_action_noop_undo(STEPS[4], step::<4>),
    ];
    let (mut registry, mut dag) = (ActionRegistry::new(), DagBuilder::new(SagaName::new("a")));
    for (name, action) in STEPS.into_iter().zip(actions) {
        dag.append(Node::action(name, name, &*action));
        registry.register(action);
    }
    let (registry, dag) = (Arc::new(registry), dag.build().unwrap());

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _entered = runtime.enter();
    let sec = Arc::new(steno::sec(
        slog::Logger::root(slog::Discard, slog::o!()),
        store,
    ));
    let caller = |first: usize| {
        let (sec, registry, dag) = (sec.clone(), registry.clone(), dag.clone());
        tokio::spawn(async move {
            for run in (first..runs).step_by(callers) {
                let id = SagaId::from_u128(run as u128);
                let params = serde_json::to_value(Order::new(run)).unwrap();
                let dag = Arc::new(SagaDag::new(dag.clone(), params));
                let ended = sec.saga_create(id, Arc::new(()), dag, registry.clone());
                let ended = ended.await.unwrap();
                sec.saga_start(id).await.unwrap();
                let order: Order = ended.await.kind.unwrap().saga_output().unwrap();
                assert_eq!(order.steps_done, STEPS.len());
            }
        })
    };
    let time = harness::seconds_for(runs, || {
        let tasks = futures::future::try_join_all((0..callers).map(caller));
        runtime.block_on(tasks).unwrap();
    });
    runtime.block_on(Arc::into_inner(sec).unwrap().shutdown());
    runs as f64 / time
}

pub fn duroxide(runs: usize) -> f64 {
    let package = concat!(env!("CARGO_MANIFEST_DIR"), "/duroxide");
    let data = serde_json::to_string(&Order::new(0)).unwrap();
    let _syncs = harness::syncs::counting(runs);
    harness::figure_of(package, &[&runs, &data])
}
