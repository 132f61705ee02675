//! The command line.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand};
use prentice_core::environment::{Access, Mode};

/// A personal agent that works on your computer, in a sandbox, with undo.
#[derive(Parser)]
#[command(version, after_help = "Start with:  prentice run \"How many lines does README.md have?\"")]
pub struct Arguments {
    #[command(subcommand)]
    pub action: Option<Action>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Action {
    /// Do one task in the current folder and print the answer
    #[command(after_help = "Piped input is attached. In a terminal, type a line to steer the task.\n\
                            Exit codes: 0 done, 1 failed, 2 wrong usage, 3 blocked, 4 out of budget, 130 cancelled.")]
    Run(Run),
    /// Put back the files that the last task here changed
    Undo {
        /// Reverse the last undo
        #[arg(long)]
        redo: bool,
    },
    /// Review a task's changes to git hooks, git settings, AGENTS.md and skills
    Accept {
        /// Apply them without asking
        #[arg(long)]
        yes: bool,
        /// Discard them
        #[arg(long, conflicts_with = "yes")]
        drop: bool,
    },
    /// List the conversations of this folder
    Conversations {
        /// How many, newest first
        #[arg(long, value_name = "N", default_value_t = 20)]
        limit: u32,
    },
    /// List or change what is always allowed in this folder
    Grants {
        #[command(subcommand)]
        change: Option<GrantChange>,
    },
    /// Choose a model, try it, and save the choice
    Setup {
        /// Use this one without asking
        #[arg(long, value_name = "PROVIDER/MODEL")]
        model: Option<String>,
        /// The address of that provider's Chat Completions API
        #[arg(long, value_name = "URL", requires = "model")]
        base_url: Option<String>,
    },
    /// Check the settings, the store, the sandbox and the model
    Doctor,
}

#[derive(Subcommand)]
pub enum GrantChange {
    /// List them
    List,
    /// Always allow network, localhost, read:PATH, write:PATH or full
    Add { access: Access },
    /// Take a grant back
    Revoke { access: Access },
}

#[derive(Args)]
pub struct Run {
    /// What to do. With --continue or --resume it may be left out
    #[arg(required_unless_present_any = ["latest", "resume"])]
    pub task: Vec<String>,
    /// PROVIDER/MODEL, builtin, builtin/REPO, or the path of a model
    #[arg(short, long)]
    pub model: Option<String>,
    /// Go on with this folder's last conversation
    #[arg(short = 'c', long = "continue")]
    pub latest: bool,
    /// Go on with a conversation by its id
    #[arg(long, value_name = "ID", conflicts_with = "latest")]
    pub resume: Option<String>,
    /// What commands may write [default: workspace]
    #[arg(long, value_name = "MODE", value_parser = PossibleValuesParser::new(["read-only", "workspace", "full"]).try_map(|mode| mode.parse::<Mode>()))]
    pub sandbox: Option<Mode>,
    /// Grant network, localhost, read:PATH or write:PATH to this task; may be repeated
    #[arg(long, value_name = "ACCESS")]
    pub allow: Vec<Access>,
    /// Stop after this many tool calls [default: 100]
    #[arg(long, value_name = "N")]
    pub max_steps: Option<u32>,
    /// Stop after this many tokens, input and output together
    #[arg(long, value_name = "N")]
    pub max_tokens: Option<u64>,
    /// Read JSON commands from standard input, in place of an attachment
    #[arg(long, requires = "json")]
    pub commands: bool,
    /// Reserved: nothing is learned yet
    #[arg(long, hide = true, value_parser = ["later", "now", "off"])]
    pub learn: Option<String>,
}
