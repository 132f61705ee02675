//! `prentice search`, `index`, `import` and `conversations`.

use std::io::BufRead;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::Result;
use console::style;
use prentice_agent::learn::{Memory, day};
use prentice_agent::memory::{Hit, Imported};
use prentice_agent::search::words::excerpt;
use prentice_agent::search::{Kind, Query};
use prentice_agent::{Agent, Error, Which};
use prentice_core::text::{count, decode, one_line};
use serde::Serialize;

use crate::arguments::{ConversationAction, Place, Search};
use crate::print::{complain, faint, hang, inert, print, print_json, tell};
use crate::reports::list;
use crate::watcher::Watcher;

#[derive(Serialize)]
struct Answer {
    hits: Vec<Hit>,
    ms: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
}

async fn answer(memory: &Memory, text: &str, arguments: &Search) -> Result<Answer, Error> {
    let started = Instant::now();
    let limits = [("since", &arguments.since), ("until", &arguments.until)];
    let limits = limits.into_iter().filter_map(|(key, when)| Some((key, when.as_deref()?)));
    let query =
        Query::parse(text).and_then(|query| query.limited(limits)).map_err(|error| Error::Usage(error.to_string()))?;
    let kinds: &[Kind] = match arguments.place {
        Some(Place::Conversations) => &[Kind::Messages],
        Some(Place::Memory) => &[Kind::Records],
        Some(Place::Skills) => &[Kind::Skills],
        None => &Kind::ALL,
    };
    let query = query.among(if arguments.all { &[] } else { &memory.scopes });
    let hits = prentice_agent::memory::search(memory, query, kinds, arguments.limit).await?;
    Ok(Answer { hits, ms: (started.elapsed().as_secs_f64() * 1e6).round() / 1e3, error: None })
}

pub async fn search(agent: &Agent, arguments: Search, watcher: Watcher, json: bool) -> Result<ExitCode> {
    let (memory, text) = (agent.memory()?, arguments.query.join(" "));
    memory.skills().sync(false)?;
    if text == "-" {
        // Each line gets its answer, so that the two stay in step.
        for line in std::io::stdin().lock().split(b'\n') {
            print_json(&match answer(&memory, &decode(&line?), &arguments).await {
                Err(Error::Usage(why)) => Answer { hits: Vec::new(), ms: 0.0, error: Some(why) },
                answer => answer?,
            });
        }
        return Ok(ExitCode::SUCCESS);
    }
    let answer = watcher.until(answer(&memory, &text, &arguments).await)?;
    if json {
        print_json(&answer);
        return Ok(ExitCode::SUCCESS);
    }
    list(&answer.hits, false, "Nothing was found.", |hit| {
        let (id, about, found) = match hit {
            Hit::Record { id, text, status, .. } => (id, format!("memory, {status}"), text),
            Hit::Skill { id, text, status } => (id, format!("skill, {status}"), text),
            Hit::Message(message) => (
                &message.id,
                format!("{}, {}, in {}", one_line(message.speaker(), 10), day(message.time), message.conversation),
                &message.text,
            ),
        };
        format!("{}  {}\n{}", style(inert(id)).bold(), faint(&about), hang("  ", &excerpt(found, &text, 60)))
    })
}

pub async fn index(agent: &Agent, anew: bool, watcher: Watcher, json: bool) -> Result<ExitCode> {
    match watcher.until(agent.index(anew).await)? {
        indexed if json => print_json(&indexed),
        indexed => {
            let embedded =
                if indexed.embedded > 0 { format!(" Embedded {}.", indexed.embedded) } else { String::new() };
            print(&format!("The index is up to date.{embedded}"));
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// What could be read is in, even if the exit code says that some could not.
pub fn imported(imported: &Imported, noun: &str, json: bool) -> Result<ExitCode> {
    imported.refused.iter().take(20).for_each(|why| complain(why));
    let known = if imported.known > 0 {
        format!(", besides {} that were there already", imported.known)
    } else {
        String::new()
    };
    match json {
        true => print_json(imported),
        false => print(&format!("Imported {}{known}.", count(imported.added, noun))),
    }
    if !imported.refused.is_empty() {
        tell(&format!(
            "Left out {}. Mend the file and import it again; nothing is doubled.",
            count(imported.refused.len(), "line")
        ));
    }
    Ok(ExitCode::from(u8::from(!imported.refused.is_empty())))
}

pub fn conversations(
    agent: &Agent,
    action: Option<ConversationAction>,
    all: bool,
    limit: u32,
    json: bool,
) -> Result<ExitCode> {
    match action.unwrap_or(ConversationAction::List) {
        ConversationAction::List => {
            list(&agent.conversations(all, limit)?, json, "There are no conversations here yet.", |found| {
                format!("{}  {}  {}", inert(&found.id), faint(&found.used), inert(&found.title))
            })
        }
        ConversationAction::Show { id } => {
            list(&agent.messages(id.map_or(Which::Latest, Which::Id))?, json, "It has no messages.", |message| {
                let about = faint(&format!("{}  {}", message.id, message.time.strftime("%FT%TZ")));
                format!("{}  {about}\n{}\n", style(inert(message.speaker())).bold(), inert(message.text.trim_end()))
            })
        }
        ConversationAction::Delete { ids } => {
            agent.delete_conversations(&ids)?;
            list(&ids, json, "", |id| format!("Erased {}.", inert(id)))
        }
    }
}
