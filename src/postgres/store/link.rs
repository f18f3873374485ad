//! A connection on a thread of its own, so that a caller can stop waiting for a silent server.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::time::Duration;

use postgres::error::{Severity, SqlState};
use postgres::{Client, Row};

use super::call::Call;
use super::unavailable;
use crate::BoxError;
use crate::store::{StoreError, StoreErrorKind};
use crate::sync::thread;
use crate::unit_of_work::pool::Reusable;
use crate::unit_of_work::{DatabaseError, DatabaseErrorKind};

type Answer = Result<Vec<Row>, postgres::Error>;
type Request = Arc<dyn Fn(&mut Client) -> Answer + Send + Sync>;

/// What a failed call is known to have done.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    /// Nothing, and sending it again may work.
    Missed,
    /// It was sent, and may have taken effect or may yet.
    Unanswered,
    /// Nothing: the session is over.
    Lapsed,
    /// Nothing, and sending it again would not help.
    Refused,
}

pub(super) struct Failure {
    pub fate: Fate,
    pub error: StoreError,
}

/// Something to do on a connection. Clones share it.
#[derive(Clone)]
pub(super) struct Task(Request);

pub(super) struct Link {
    tasks: SyncSender<Task>,
    answers: Receiver<Answer>,
    sound: bool,
}

impl From<Call> for Task {
    fn from(call: Call) -> Self {
        Self(Arc::new(move |client| call.run(client)))
    }
}

impl Task {
    /// Several statements in one request.
    pub fn script(sql: String) -> Self {
        Self(Arc::new(move |client| {
            client.batch_execute(&sql).map(|()| Vec::new())
        }))
    }
}

impl Link {
    /// The thread keeps `census` until the connection is closed.
    pub fn new(mut client: Client, census: Arc<()>) -> Result<Self, DatabaseError> {
        let (tasks, inbox) = sync_channel::<Task>(1);
        let (outbox, answers) = sync_channel(1);
        thread::spawn("holdfast-postgres", move || {
            for task in inbox {
                let _ = outbox.send(task.0(&mut client));
            }
            drop((client, census));
        })
        .map_err(|error| {
            let doing = "cannot start a thread for a connection";
            DatabaseError::caused(DatabaseErrorKind::Unavailable, doing, error)
        })?;
        Ok(Self {
            tasks,
            answers,
            sound: true,
        })
    }

    pub fn call(&mut self, task: &Task, timeout: Duration) -> Result<Vec<Row>, Failure> {
        let _ = self.tasks.send(task.clone());
        let failure = match self.answers.recv_timeout(timeout) {
            Ok(Ok(rows)) => return Ok(rows),
            Ok(Err(error)) => Failure::from(error),
            Err(_) => {
                let message = format!("PostgreSQL gave no answer within {timeout:?}");
                Failure {
                    fate: Fate::Unanswered,
                    error: unavailable(message),
                }
            }
        };
        self.sound = false;
        Err(failure)
    }
}

impl Reusable for Link {
    fn is_reusable(&self) -> bool {
        self.sound
    }
}

impl Failure {
    pub fn missed(cause: impl Into<BoxError>) -> Self {
        Self {
            fate: Fate::Missed,
            error: unavailable(cause),
        }
    }
}

impl From<Failure> for StoreError {
    fn from(failure: Failure) -> Self {
        failure.error
    }
}

impl From<DatabaseError> for Failure {
    fn from(error: DatabaseError) -> Self {
        let fate = match error.kind() {
            DatabaseErrorKind::Configuration => Fate::Refused,
            _ => Fate::Missed,
        };
        let error = unavailable(error);
        Self { fate, error }
    }
}

impl From<postgres::Error> for Failure {
    fn from(error: postgres::Error) -> Self {
        let answered = error
            .as_db_error()
            .filter(|error| error.parsed_severity() == Some(Severity::Error));
        let fate = match answered.map(|error| error.code().code()) {
            // Class 08 is how a pooler says that it lost the server.
            None => Fate::Unanswered,
            Some(state) if state.starts_with("08") => Fate::Unanswered,
            Some("HF001") => Fate::Lapsed,
            // A serialization failure, a deadlock, or a primary that has become a standby.
            Some("40001" | "40P01" | "25006") => Fate::Missed,
            Some(_) => Fate::Refused,
        };
        let kind = match error.code() {
            Some(&SqlState::DISK_FULL) => StoreErrorKind::Full,
            Some(&SqlState::PROGRAM_LIMIT_EXCEEDED) => StoreErrorKind::TooLarge,
            _ => StoreErrorKind::Unavailable,
        };
        let doing = "a call to the PostgreSQL store failed";
        let error = DatabaseError::caused(DatabaseErrorKind::Other, doing, error);
        let error = StoreError::new(kind, error);
        Self { fate, error }
    }
}
