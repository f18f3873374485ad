//! A queue that an app drains in its event loop.

use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use super::{Affinity, Executor, Lobby, Task};
use crate::error::catch;
use crate::sync::Mutex;

type Message<App> = Box<dyn FnOnce(&mut App) + Send>;

/// Work for the UI thread. Create it on that thread, and [`drain`](Self::drain) it in the event loop.
///
/// Other threads use its [`UiHandle`]. When the last clone of the queue is dropped, waiting and
/// later tasks are refused, which fails their steps.
///
/// ```
/// use holdfast::executor::UiQueue;
///
/// struct App { status: &'static str }
/// let mut app = App { status: "working" };
///
/// let queue = UiQueue::new(|| { /* request_repaint, send_event, PostMessage */ });
/// let ui = queue.handle();
/// std::thread::spawn(move || ui.post(|app: &mut App| app.status = "done")).join().unwrap();
///
/// queue.drain(&mut app);
/// assert_eq!(app.status, "done");
/// ```
pub struct UiQueue<App = ()>(Rc<Owner<App>>);

struct Owner<App>(UiHandle<App>);

/// Sends work to a [`UiQueue`] from any thread. It is an [`Executor`].
pub struct UiHandle<App = ()>(Arc<Shared<App>>);

struct Shared<App> {
    /// `None` once the queue is gone.
    messages: Mutex<Option<VecDeque<Message<App>>>>,
    wake: Box<dyn Fn() + Send + Sync>,
    lobby: Lobby,
}

impl<App: 'static> UiQueue<App> {
    /// A queue for the calling thread. `wake` is called, from any thread, when there is work for
    /// `drain`.
    pub fn new(wake: impl Fn() + Send + Sync + 'static) -> Self {
        let lobby = Lobby::new(1);
        lobby.adopt_thread();
        let messages = Mutex::new(Some(VecDeque::new()));
        Self(Rc::new(Owner(UiHandle(Arc::new(Shared {
            messages,
            wake: Box::new(wake),
            lobby,
        })))))
    }

    /// The sending side.
    pub fn handle(&self) -> UiHandle<App> {
        self.0.0.clone()
    }

    /// Runs what was waiting at the time of the call, in order, and returns how many that was.
    ///
    /// If the app owns the queue, write `self.queue.clone().drain(self)`.
    pub fn drain(&self, app: &mut App) -> usize {
        let messages = self
            .0
            .0
            .0
            .messages
            .lock()
            .as_mut()
            .map(std::mem::take)
            .unwrap_or_default();
        let count = messages.len();
        for message in messages {
            if catch(|| message(app)).is_err() {
                log::error!("a callback on the UI queue panicked");
            }
        }
        count
    }
}

impl<App: 'static> UiHandle<App> {
    /// Queues a closure that gets the app's state.
    pub fn post(&self, message: impl FnOnce(&mut App) + Send + 'static) {
        let mut guard = self.0.messages.lock();
        let Some(messages) = guard.as_mut() else {
            return;
        };
        messages.push_back(Box::new(message));
        let first = messages.len() == 1;
        drop(guard);
        if first {
            (self.0.wake)();
        }
    }

    /// A result callback that runs `then` on the UI thread, with the app's state.
    pub fn callback<T, F>(&self, then: F) -> impl FnOnce(T) + Send + use<App, T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut App, T) + Send + 'static,
    {
        let ui = self.clone();
        move |value| ui.post(move |app| then(app, value))
    }

    /// Like [`callback`](Self::callback), for something that happens many times, such as progress.
    pub fn listener<T, F>(&self, each: F) -> impl Fn(T) + Send + Sync + use<App, T, F>
    where
        T: Send + 'static,
        F: Fn(&mut App, T) + Send + Sync + 'static,
    {
        let (ui, each) = (self.clone(), Arc::new(each));
        move |value| {
            let each = each.clone();
            ui.post(move |app| each(app, value));
        }
    }
}

impl<App: 'static> Executor for UiHandle<App> {
    fn execute(&self, task: Task) {
        self.post(|_| task());
    }

    fn is_current(&self) -> bool {
        self.0.lobby.is_current() && self.0.messages.lock().is_some()
    }

    fn affinity(&self) -> Affinity {
        Affinity::Ui
    }

    fn lobby(&self) -> Option<&Lobby> {
        Some(&self.0.lobby)
    }
}

impl<App> Drop for Owner<App> {
    fn drop(&mut self) {
        let refused = self.0.0.messages.lock().take();
        drop(refused);
    }
}

impl<App> Clone for UiQueue<App> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<App> Clone for UiHandle<App> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<App> std::fmt::Debug for UiQueue<App> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("UiQueue").finish_non_exhaustive()
    }
}

impl<App> std::fmt::Debug for UiHandle<App> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("UiHandle").finish_non_exhaustive()
    }
}
