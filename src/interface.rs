//! `prentice` with no command: the terminal interface, with each conversation on a thread of its own.

use std::process::ExitCode;
use std::sync::mpsc;
use std::time::Duration;

use prentice_agent::{Agent, Terms, Which};
use prentice_core::protocol::Events;
use prentice_tui::Link;

use crate::arguments::How;
use crate::print::{dim, tell};
use crate::watcher::Watcher;

/// How long interrupted tasks get to end their commands and record that.
const LAST_WORDS: Duration = Duration::from_secs(5);

/// Much of the agent's work blocks, and a key must never wait for it. `alive` is dropped when the conversation has ended.
fn connect(which: Which, terms: Terms, alive: mpsc::Sender<()>) -> Link {
    let ((commands, received), (out, events)) = (tokio::sync::mpsc::unbounded_channel(), Events::channel());
    let hold = move || {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let held = runtime.block_on(async { Agent::open(out.clone())?.converse(which, terms, received).await });
        held.unwrap_or_else(|error| out.notice(error.to_string()));
        runtime.shutdown_background();
        drop(alive);
        std::io::Result::Ok(())
    };
    // If this fails, the events end, which the interface reports.
    let _ = std::thread::Builder::new().stack_size(8 << 20).spawn(hold);
    Link { commands, events }
}

pub async fn open(which: Which, how: How) -> anyhow::Result<ExitCode> {
    let (events, heard) = Events::channel();
    let agent = Agent::open(events)?;
    if how.model.is_none() && agent.needs_setup() {
        tell(&format!(
            "Welcome to Prentice. {}\n",
            dim("First, choose the model that it thinks with; `prentice setup` changes it later.")
        ));
        crate::setup::pick(&agent, None, true, &Watcher::start(heard)).await?;
        tell("");
    }
    let (alive, ended) = mpsc::channel();
    let first = connect(agent.find(which)?, how.terms(), alive.clone());
    // `--model` is for the first conversation and for new ones; one that is taken up keeps its own.
    let others = move |id: Option<String>| {
        let model = how.model.clone().filter(|_| id.is_none());
        connect(id.map_or(Which::New, Which::Id), Terms { model, ..how.terms() }, alive.clone())
    };
    let (here, home) = (std::env::current_dir()?, std::env::home_dir().unwrap_or_default());
    let place = here.strip_prefix(home).map_or(here.clone(), |inside| std::path::Path::new("~").join(inside));
    let last = prentice_tui::run(first, Box::new(others), &place.display().to_string()).await;
    let _ = ended.recv_timeout(LAST_WORDS);
    last?.iter().for_each(|id| tell(&dim(&format!("To go on:  prentice --resume {id}"))));
    Ok(ExitCode::SUCCESS)
}
