//! Drawing the events of a command that is not a task.

use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::JoinHandle;
use std::time::Duration;

use prentice_core::protocol::Event;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::screen::Screen;

/// It has a thread of its own, since indexing keeps the main one busy. Dropping it clears the live line.
pub struct Watcher(Option<(mpsc::SyncSender<()>, JoinHandle<()>)>);

impl Watcher {
    pub fn start(mut events: UnboundedReceiver<Event>) -> Self {
        let (stop, stopped) = mpsc::sync_channel(0);
        let watch = move || {
            let (mut screen, mut is_slow, mut goes_on) = (Screen::new(), false, true);
            while goes_on {
                goes_on = stopped.recv_timeout(Duration::from_millis(100)) != Err(RecvTimeoutError::Disconnected);
                for event in std::iter::from_fn(|| events.try_recv().ok()) {
                    is_slow |= matches!(event, Event::Progress { .. });
                    screen.show(event);
                }
                if is_slow && goes_on {
                    screen.draw("", false);
                }
            }
            screen.clear();
        };
        Self(Some((stop, std::thread::spawn(watch))))
    }

    /// Waits until the events so far are drawn: the second call is taken only once the first has been dealt with.
    pub fn catch_up(&self) {
        self.0.iter().for_each(|(call, _)| _ = call.send(()).and_then(|()| call.send(())));
    }

    /// Stops once there is a result to print.
    pub fn until<T>(self, result: T) -> T {
        result
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
