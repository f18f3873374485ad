//! Calls that take effect at most once and in order, however often they have to be sent.

use std::sync::Arc;
use std::time::Duration;

use super::call::Call;
use super::columns::Columns;
use super::link::{Failure, Fate};
use super::session::{Session, Sessions, random_id};
use crate::clock::{Clock, SystemClock};
use crate::store::StoreError;
use crate::sync::Mutex;

/// Numbers its calls. The server keeps a receipt for the last, and so ignores a repeat or a
/// straggler. A call that stays in doubt ends its session, so nothing is left held by mistake.
pub(super) struct Line {
    sessions: Arc<Sessions>,
    id: i64,
    turn: Mutex<i64>,
}

pub(super) struct Reply {
    pub session: Arc<Session>,
    pub answer: Vec<i64>,
}

impl Line {
    pub fn new(sessions: &Arc<Sessions>) -> Self {
        Self {
            sessions: sessions.clone(),
            id: random_id(),
            turn: Mutex::new(0),
        }
    }

    /// When a call that starts now stops trying.
    pub fn deadline(&self) -> Duration {
        self.sessions.server.deadline()
    }

    /// `arguments` adds the procedure's own, and is called again if the session is replaced.
    pub fn send(
        &self,
        procedure: &str,
        mut arguments: impl FnMut(Call, &Session) -> Call,
    ) -> Result<Reply, Failure> {
        let server = &self.sessions.server;
        let deadline = self.deadline();
        let mut turn = self.turn.lock();
        loop {
            if SystemClock.monotonic() >= deadline {
                return Err(Failure::missed(
                    "earlier writes kept the store busy for too long",
                ));
            }
            let session = self.sessions.current(deadline)?;
            *turn += 1;
            let call = Call::default().with(session.id).with(self.id).with(*turn);
            let task = server.procedure(procedure, arguments(call, &session));
            let answered = server.persist(&task, deadline).and_then(|rows| {
                let answer = Columns::first(&rows).and_then(|mut columns| columns.next());
                let fate = Fate::Unanswered;
                answer.map_err(|error| Failure { fate, error })
            });
            match answered {
                Ok(answer) => return Ok(Reply { session, answer }),
                Err(failure) if failure.fate == Fate::Lapsed => session.lose("the server ended it"),
                Err(Failure {
                    fate: fate @ Fate::Unanswered,
                    error,
                }) => {
                    session.lose("a write went unanswered");
                    let message = format!("the write may or may not have happened: {error}");
                    let error = StoreError::other(message);
                    return Err(Failure { fate, error });
                }
                Err(failure) => return Err(failure),
            }
        }
    }
}
