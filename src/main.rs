//! Parses the command line, calls the agent, and prints.

mod arguments;
mod keyboard;
mod print;
mod reports;
mod run;
mod screen;
mod setup;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use prentice_agent::{Agent, Error};
use prentice_core::protocol::{Event, Events};

use crate::arguments::{Action, Arguments};

fn main() -> ExitCode {
    prentice_agent::serve_sandbox_if_asked();
    let Arguments { action, json } = Arguments::parse();
    let Some(action) = action else {
        let _ = Arguments::command().print_help();
        return ExitCode::SUCCESS;
    };
    let result =
        tokio::runtime::Builder::new_current_thread().enable_all().build().map_err(Into::into).and_then(|runtime| {
            let result = runtime.block_on(act(action, json));
            // A cancelled download or a blocked read of standard input is not waited for.
            runtime.shutdown_background();
            result
        });
    result.unwrap_or_else(|error| {
        print::complain(&error.to_string());
        ExitCode::from(if matches!(error.downcast_ref(), Some(Error::Usage(_))) { 2 } else { 1 })
    })
}

async fn act(action: Action, json: bool) -> anyhow::Result<ExitCode> {
    let (events, mut heard) = Events::channel();
    let agent = Agent::open(events);
    let result = match action {
        Action::Run(arguments) => return run::run(agent, heard, arguments, json).await,
        Action::Undo { redo } => reports::undo(&agent?, redo, json),
        Action::Accept { yes, drop } => reports::accept(&agent?, yes, drop, json),
        Action::Conversations { limit } => reports::conversations(&agent?, limit, json),
        Action::Grants { change } => reports::grants(&agent?, change, json),
        Action::Setup { model, base_url } => setup::setup(&agent?, model, base_url, json).await,
        Action::Doctor => reports::doctor(&agent?, json).await,
    };
    while let Ok(event) = heard.try_recv() {
        if let Event::Notice { text } = event {
            print::tell(&print::notice(&text));
        }
    }
    result
}
