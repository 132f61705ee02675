//! The solver's tools.
//!
//! What the model reads about them is in `specs.json`, written by hand because every token of it is
//! paid for in every request. Rarely used ones are abilities: found by `recall`, called by `use`.

mod abilities;
mod code;
mod conversation;
mod edit;
mod page;
mod read;
mod recall;

use std::sync::{Arc, LazyLock};

use prentice_core::environment::{Environment, User};
use prentice_core::tool::{Tool, ToolError, ToolSpec};
pub use read::text_reader;
use serde::de::DeserializeOwned;

pub fn solver(environment: Arc<dyn Environment>, user: Arc<dyn User>) -> Vec<Box<dyn Tool>> {
    let abilities: Vec<Box<dyn Tool>> = vec![Box::new(code::Process(environment.clone()))];
    vec![
        Box::new(code::CodeRun(environment.clone())),
        Box::new(read::FileRead(environment.clone())),
        Box::new(edit::FilePatch(environment.clone())),
        Box::new(edit::FileWrite(environment)),
        Box::new(recall::Recall(abilities.iter().map(|ability| ability.spec()).collect())),
        Box::new(conversation::Note),
        Box::new(conversation::AskUser(user)),
        Box::new(abilities::Use(abilities)),
    ]
}

fn spec(name: &str) -> ToolSpec {
    static SPECS: LazyLock<Vec<ToolSpec>> =
        LazyLock::new(|| serde_json::from_str(include_str!("specs.json")).expect("specs.json is valid"));
    SPECS.iter().find(|spec| spec.name == name).expect("every tool is in specs.json").clone()
}

/// The error names the argument and what is wrong with it, for the model to mend.
fn parse<T: DeserializeOwned>(arguments: &str) -> Result<T, ToolError> {
    let mut json = serde_json::Deserializer::from_str(if arguments.trim().is_empty() { "{}" } else { arguments });
    let parsed = serde_path_to_error::deserialize(&mut json).map_err(|error| error.to_string());
    let whole = parsed.and_then(|parsed| json.end().map(|()| parsed).map_err(|error| error.to_string()));
    whole.map_err(|error| ToolError::Failed(format!("invalid arguments, so nothing ran: {error}")))
}

fn fail<T>(why: impl Into<String>) -> Result<T, ToolError> {
    Err(ToolError::Failed(why.into()))
}
