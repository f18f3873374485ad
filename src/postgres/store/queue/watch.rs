//! Hearing of other processes' changes, by polling and by notification, and telling them of ours.

use std::sync::{Arc, Weak};
use std::time::Duration;

use postgres::fallible_iterator::FallibleIterator;

use super::super::session::random_id;
use super::held::Held;
use super::read::Reader;
use crate::clock::{self, Clock, SystemClock};
use crate::store::StoreError;
use crate::store::queue::Wake;
use crate::sync::{Condvar, Mutex, thread};
use crate::{BoxError, StopToken};

/// The least time between two notifications from one queue, and between two wake-ups of it.
const PACE: Duration = Duration::from_millis(10);
/// How soon the listener sees that it is no longer needed, and reconnects.
const LISTENER_TICK: Duration = Duration::from_millis(250);
/// The payload that asks every holder to look for cancelled jobs. Any other names its sender.
const CANCELLED: &str = "cancelled";

/// Notifications are sent apart from the commits that they are about, because `NOTIFY` holds a
/// lock on the whole server while its transaction is synced.
pub(super) struct Watch {
    reader: Arc<Reader>,
    held: Arc<Held>,
    channel: String,
    sender: String,
    news: Mutex<News>,
    changed: Condvar,
    closed: StopToken,
}

#[derive(Default)]
struct News {
    watching: bool,
    to_tell: bool,
    heard: bool,
    heard_of_cancel: bool,
}

impl Watch {
    pub fn new(reader: &Arc<Reader>, held: &Arc<Held>) -> Self {
        let number = reader.queue.lane(&reader.server.settings.schema);
        Self {
            reader: reader.clone(),
            held: held.clone(),
            channel: format!("holdfast_{number:x}"),
            sender: random_id().to_string(),
            news: Mutex::default(),
            changed: Condvar::new(),
            closed: StopToken::new(),
        }
    }

    pub fn start(self: &Arc<Self>, wake: Weak<Wake>) -> Result<(), StoreError> {
        let (poller, listener) = (self.clone(), self.clone());
        thread::spawn("holdfast-poll", move || poller.poll(&wake))?;
        self.note(|news| news.watching = true);
        if self.reader.server.settings.notifications {
            thread::spawn("holdfast-listen", move || listener.keep_listening())?;
        }
        Ok(())
    }

    pub fn close(&self) {
        self.closed.stop();
        let mut untold = false;
        self.note(|news| untold = std::mem::take(&mut news.to_tell));
        if untold {
            self.notify(&self.sender);
        }
    }

    /// Tells other processes, soon, that jobs have changed.
    pub fn tell(&self) {
        if self.reader.server.settings.notifications {
            let mut watching = false;
            self.note(|news| (watching, news.to_tell) = (news.watching, news.watching));
            if !watching {
                self.notify(&self.sender);
            }
        }
    }

    pub fn tell_of_cancel(&self) {
        if self.reader.server.settings.notifications {
            self.notify(CANCELLED);
        }
    }

    /// One attempt is enough, since polling makes up for a notification that is lost.
    fn notify(&self, payload: &str) {
        let server = &self.reader.server;
        let notify = server.statement("SELECT FROM pg_notify($1, $2)");
        let notify = notify.with(self.channel.clone()).with(payload.to_owned());
        let _ = server.attempt(&notify.into());
    }

    fn note(&self, change: impl FnOnce(&mut News)) {
        change(&mut self.news.lock());
        self.changed.notify_one();
    }

    fn poll(&self, wake: &Weak<Wake>) {
        let interval = self.reader.server.settings.poll_interval;
        let mut next_poll = clock::deadline(&SystemClock, interval);
        while !self.closed.is_stopped() {
            let news = self.wait_for_news(next_poll.saturating_sub(SystemClock.monotonic()));
            let polling = SystemClock.monotonic() >= next_poll;
            if polling {
                next_poll = clock::deadline(&SystemClock, interval);
            }
            if let Some(wake) = wake.upgrade().filter(|_| polling || news.heard) {
                wake();
            }
            if news.to_tell {
                self.notify(&self.sender);
            }
            if (polling || news.heard_of_cancel) && !self.held.live().is_empty() {
                let cancelled = self.reader.cancelled().unwrap_or_default();
                cancelled.iter().for_each(|id| self.held.stop(*id));
                if let Some(wake) = wake.upgrade().filter(|_| !cancelled.is_empty()) {
                    wake();
                }
            }
            self.closed.wait_timeout(PACE.min(interval));
        }
    }

    fn wait_for_news(&self, longest: Duration) -> News {
        let mut news = self.news.lock();
        let quiet = |news: &mut News| !(news.to_tell || news.heard || self.closed.is_stopped());
        self.changed.wait_while_for(&mut news, quiet, longest);
        let watching = true;
        std::mem::replace(
            &mut news,
            News {
                watching,
                ..News::default()
            },
        )
    }

    fn keep_listening(&self) {
        loop {
            if let Err(error) = self.listen() {
                log::debug!("polling alone finds jobs until LISTEN works again: {error}");
            }
            if self.closed.wait_timeout(LISTENER_TICK) {
                return;
            }
        }
    }

    fn listen(&self) -> Result<(), BoxError> {
        let mut client = self.reader.server.database.dedicated()?;
        client.batch_execute(&format!("LISTEN {}", self.channel))?;
        // Anything may have happened while nobody listened.
        self.hear(CANCELLED);
        while !self.closed.is_stopped() && !client.is_closed() {
            let heard = client.notifications().timeout_iter(LISTENER_TICK).next()?;
            if let Some(heard) = heard.filter(|heard| heard.payload() != self.sender) {
                self.hear(heard.payload());
            }
        }
        Ok(())
    }

    fn hear(&self, payload: &str) {
        self.note(|news| {
            news.heard = true;
            news.heard_of_cancel |= payload == CANCELLED;
        });
    }
}
