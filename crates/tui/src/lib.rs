//! The terminal interface. It sends commands and draws events, and knows nothing else of the agent.
//!
//! What is finished is written once, into the terminal's own history, so scrolling, searching and copying
//! are the terminal's. Only a few rows below it are ever drawn again.

mod app;
mod chat;
mod editor;
mod highlight;
mod keys;
mod line;
mod markdown;
mod painter;
mod picker;
mod question;
mod table;
mod terminal;
pub mod words;

use std::io;
use std::time::{Duration, Instant};

use crossterm::event::EventStream;
use futures_util::{FutureExt, StreamExt};
use prentice_core::protocol::{Command, Event};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender};

use crate::app::{App, Errand};
use crate::terminal::Terminal;

/// Events are drawn at most this often. A key is drawn at once.
const FRAME: Duration = Duration::from_millis(25);
/// How long input or events are taken before the other has its turn.
const TURN: Duration = Duration::from_millis(3);

/// One conversation that the agent holds. It ends when `commands` is dropped.
pub struct Link {
    pub commands: UnboundedSender<Command>,
    pub events: UnboundedReceiver<Event>,
}

/// Has the agent hold the conversation of this id, or a new one.
pub type Connect<'a> = Box<dyn FnMut(Option<String>) -> Link + 'a>;

/// Runs until the user leaves, and gives the conversation that was in front. `place` is the workspace as it is to be shown.
pub async fn run(first: Link, connect: Connect<'_>, place: &str) -> io::Result<Option<String>> {
    let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup(), SignalKind::quit()];
    let mut signals = kinds.into_iter().map(signal).collect::<io::Result<Vec<_>>>()?;
    let (mut terminal, mut app) = (Terminal::take()?, App::new(first, connect, place));
    let (mut input, mut due) = (EventStream::new(), Some(Instant::now()));
    loop {
        if due.is_some_and(|due| due <= Instant::now()) {
            terminal.draw(&mut app)?;
            due = if app.has_more() { Some(Instant::now()) } else { app.next_change() };
        }
        let signalled = futures_util::future::select_all(signals.iter_mut().map(|signal| Box::pin(signal.recv())));
        tokio::select! {
            biased;
            _ = signalled => break,
            typed = input.next() => {
                let (Some(Ok(typed)), started) = (typed, Instant::now()) else { break };
                app.input(typed);
                while app.errand.is_none() && started.elapsed() < TURN && crossterm::event::poll(Duration::ZERO)? {
                    app.input(crossterm::event::read()?);
                }
                due = Some(Instant::now());
            }
            () = app.hear() => {
                let started = Instant::now();
                while started.elapsed() < TURN && app.hear().now_or_never().is_some() {}
                due = due.into_iter().chain([terminal.drawn + FRAME]).min();
            }
            () = tokio::time::sleep_until(due.unwrap_or_else(Instant::now).into()), if due.is_some() => {}
        }
        match app.errand.take() {
            None => {}
            Some(Errand::Quit) => break,
            Some(Errand::Clear) => terminal.clear()?,
            Some(errand) => {
                // Its thread would take the keys that are meant for another program.
                drop(input);
                match errand {
                    Errand::Edit(draft) => app.edited(terminal.lend(|| terminal::edit(&draft))?),
                    _ => terminal.lend(terminal::suspend)?,
                }
                (input, due) = (EventStream::new(), Some(Instant::now()));
            }
        }
    }
    terminal.leave(&mut app);
    Ok(app.conversation())
}

#[cfg(test)]
mod tests;
