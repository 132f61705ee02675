//! `prentice secrets`.

use std::io::{IsTerminal, Read};
use std::process::ExitCode;

use anyhow::{Context, Result};
use prentice_agent::Agent;
use prentice_agent::secrets::{Place, check_name};
use prentice_core::secrets::LONGEST;
use prentice_core::text::text_reader;

use crate::arguments::SecretAction;
use crate::print::{faint, notice, tell};
use crate::reports::{list, one};

fn words(place: Place) -> &'static str {
    match place {
        Place::Keyring => "in the system keyring",
        Place::File => "in a file that only you can read",
    }
}

fn ask(name: &str) -> Result<String> {
    if std::io::stdin().is_terminal() {
        return Ok(dialoguer::Password::new().with_prompt(format!("Value of {name} (not shown)")).interact()?);
    }
    let mut value = String::new();
    text_reader(std::io::stdin())
        .take(2 * LONGEST as u64)
        .read_to_string(&mut value)
        .context("A secret must be text.")?;
    Ok(value)
}

pub fn secrets(agent: &Agent, action: Option<SecretAction>, json: bool) -> Result<ExitCode> {
    match action.unwrap_or(SecretAction::List) {
        SecretAction::List => {
            let (stored, none) = (agent.secrets()?, "No secret is stored. `prentice secrets set NAME` asks for one.");
            let width = stored.iter().map(|secret| secret.name.len()).max().unwrap_or(0);
            list(&stored, json, none, |secret| format!("{:width$}  {}", secret.name, faint(words(secret.place))))
        }
        SecretAction::Set { name, value, file } => {
            check_name(&name)?;
            value.iter().for_each(|_| {
                tell(&notice("Your shell's history may now have the value. Leave it out to be asked for it."))
            });
            let value = value.map_or_else(|| ask(&name), Ok)?;
            let stored = agent.set_secret(&name, &value, if file { Place::File } else { Place::Keyring })?;
            one(&stored, json, &format!("Stored {name} {}.", words(stored.place)))
        }
        SecretAction::Remove { name } => {
            agent.remove_secret(&name)?;
            one(&serde_json::json!({ "name": name }), json, &format!("Removed {name}."))
        }
    }
}
