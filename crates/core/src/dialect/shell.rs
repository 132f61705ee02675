//! One shell command a turn, for models too small to follow tool schemas.
//!
//! Such a model cannot escape JSON, and answers from imagination unless it is made to look. So a
//! reply opens with its kind (look, change or chat), a command is a code block, and what may come
//! next is decided here from the last result and enforced while decoding.

use serde_json::{Value, json};

use super::{Plain, push, recipes};
use crate::model::{Call, Message, ModelError, Reply, Request};
use crate::text::{one_line, paragraphs};
use crate::tool::Output;

pub const MOST_TOKENS: usize = 600;
const MOST_TRIES: usize = 4;

const LOOK: &str = "Look:\n```bash\n";
const CHANGE: &str = "Change:\n```bash\n";
const SCRIPT: &str = "Script:\n```bash\n";
const CHAT: &str = "Chat: ";
const CLOSE: &str = "\n```";
/// In a message's context, this follows the name of a file that the user mentioned.
pub const PREVIEWS: [&str; 2] = [" contains:\n", " starts with:\n"];

/// The opening under which a command was made. It is kept in the call's id.
fn opening(call: &Call) -> &'static str {
    [LOOK, SCRIPT]
        .into_iter()
        .find(|opening| call.id.get(..4).is_some_and(|kind| opening.starts_with(kind)))
        .unwrap_or(CHANGE)
}

/// What to tell the model if a command got it nowhere.
fn setback(call: &Call, output: &Output) -> Option<&'static str> {
    let printed = output.body.text.trim();
    if output.failed && !printed.is_empty() && printed != "0" {
        Some("The command failed. Try a different command for:")
    } else if !output.changes.is_empty() || !printed.is_empty() {
        None
    } else if opening(call) == LOOK {
        Some("Nothing found. Try a simpler, broader command for:")
    } else {
        Some("No file changed. Try a different command for:")
    }
}

/// The commands since the user last spoke, newest first.
fn tries<'a>(request: &'a Request<'_>) -> impl Iterator<Item = (&'a Call, &'a Output)> {
    let turns = request.messages.rchunks_exact(2).map_while(|turn| match turn {
        [Message::Assistant(reply), Message::Tool { output, .. }] => Some((reply.calls.first()?, output)),
        _ => None,
    });
    turns.fuse()
}

/// Ends a task that is going nowhere, since the model would claim success if it were asked.
pub fn check_patience(request: &Request<'_>) -> Result<(), ModelError> {
    let fruitless: Vec<_> = tries(request).take_while(|(call, output)| setback(call, output).is_some()).collect();
    let Some((_, last)) = fruitless.first().filter(|_| fruitless.len() >= MOST_TRIES) else { return Ok(()) };
    Err(ModelError::Failed(format!(
        "None of {MOST_TRIES} commands found or changed anything. The last gave: {}\nThis model is small: name the files, or \
         run `prentice setup` to choose a larger one.",
        one_line(&last.to_text(), 60)
    )))
}

/// What the next reply may be.
pub struct Shape {
    /// It begins with one of these. With none, it is an answer.
    openings: Vec<&'static str>,
    pub temperature: f32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fit {
    No,
    /// It must go on.
    Part,
    /// It may end here.
    Open,
    /// It ends here.
    Whole,
}

impl Shape {
    pub fn of(request: &Request<'_>) -> Self {
        let (openings, temperature) = match (tries(request).next(), request.messages.last()) {
            (Some((call, output)), _) if output.blocked.is_none() && setback(call, output).is_some() => {
                let repeats = tries(request).filter(|(other, _)| other.arguments == call.arguments).count() > 1;
                (vec![opening(call)], if repeats { 0.9 } else { 0.0 })
            }
            (None, Some(Message::User { context, .. })) if PREVIEWS.iter().any(|mark| context.contains(mark)) => {
                (vec![LOOK, CHANGE, SCRIPT], 0.0)
            }
            (None, Some(Message::User { .. })) => (vec![LOOK, CHANGE, SCRIPT, CHAT], 0.0),
            _ => (Vec::new(), 0.0),
        };
        Self { openings, temperature }
    }

    /// How `text` stands as a reply, or as the start of one.
    pub fn fit(&self, text: &str) -> Fit {
        let prose = |text: &str| match text.chars().next() {
            None => Fit::Part,
            Some('`' | '\n') => Fit::No,
            Some(_) => Fit::Open,
        };
        match self.openings.iter().find_map(|opening| Some((*opening, text.strip_prefix(opening)?))) {
            Some((CHAT, answer)) => prose(answer),
            Some((_, command)) if command.starts_with(['`', '#', '\n']) => Fit::No,
            Some((_, command)) => {
                match command.find('`').map(|at| command.split_at(command.floor_char_boundary(at - 1)).1) {
                    None => Fit::Part,
                    Some(CLOSE) => Fit::Whole,
                    Some(end) if CLOSE.starts_with(end) => Fit::Part,
                    Some(_) => Fit::No,
                }
            }
            None if self.openings.is_empty() => prose(text),
            None if self.openings.iter().any(|opening| opening.starts_with(text)) => Fit::Part,
            None => Fit::No,
        }
    }

    /// The same rule as GBNF, for llama.cpp.
    pub fn grammar(&self) -> String {
        let prose = r"[^`\n] [^\x00]*";
        let choices = self.openings.iter().map(|opening| match *opening {
            CHAT => format!("{} {prose}", json!(CHAT)),
            _ => format!(r"{} [^`#\n] [^`]* {}", json!(opening), json!(CLOSE)),
        });
        format!(
            "root ::= {}",
            if self.openings.is_empty() { prose.into() } else { choices.collect::<Vec<_>>().join(" | ") }
        )
    }
}

/// The part of a reply, whole or not, that is for the user.
pub fn prose(text: &str) -> &str {
    let is_markup =
        [LOOK, CHANGE, SCRIPT, CHAT].iter().any(|opening| opening.starts_with(text) || text.starts_with(opening));
    text.strip_prefix(CHAT).unwrap_or(if is_markup { "" } else { text })
}

pub fn extract(reply: &mut Reply, request: &Request<'_>) {
    let text = reply.text.trim();
    let allowed = Shape::of(request).openings;
    let command = allowed
        .iter()
        .filter(|opening| **opening != CHAT)
        .find_map(|opening| Some((*opening, text.strip_prefix(opening)?.split_once(CLOSE)?.0)));
    if let Some((opening, script)) = command {
        let id = format!("{}{}", opening.split(':').next().unwrap_or_default(), request.messages.len());
        reply.calls.push(Call { id, name: "code_run".into(), arguments: json!({ "script": script }).to_string() });
    }
    reply.text = prose(text).into();
}

pub fn write_reply(reply: &Reply, opens: bool) -> String {
    let Some(call) = reply.calls.first() else { return format!("{}{}", if opens { CHAT } else { "" }, reply.text) };
    let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
    format!(
        "{}{}{CLOSE}",
        opening(call),
        arguments["script"].as_str().map_or_else(|| format!("# {} {arguments}", call.name), Into::into)
    )
}

pub fn write(request: &Request<'_>) -> Vec<Plain> {
    let mut chat = Vec::new();
    for turn in include_str!("../prompts/shell.md").split("\n## ").skip(1) {
        let (role, content) = turn.split_once('\n').unwrap_or_default();
        push(&mut chat, role, content.trim().into());
    }
    let (mut orders, mut task, mut call, mut opens) = (request.orders, "", None, false);
    for message in &request.messages {
        match message {
            Message::User { text, context } => {
                let tips = Some(recipes::for_request(text))
                    .filter(|tips| !tips.is_empty())
                    .map(|tips| format!("Tips:\n{}", tips.join("\n")));
                push(
                    &mut chat,
                    "user",
                    paragraphs([
                        std::mem::take(&mut orders),
                        context,
                        &tips.unwrap_or_default(),
                        &format!("Message: {text}"),
                    ]),
                );
                (task, opens) = (text, true);
            }
            Message::Assistant(reply) => {
                push(&mut chat, "assistant", write_reply(reply, std::mem::take(&mut opens)));
                call = reply.calls.first();
            }
            Message::Tool { output, .. } => {
                let printed = Some(output.body.text.trim())
                    .filter(|text| !text.is_empty())
                    .map(|text| format!("Output:\n{text}"));
                let changes = output.changes.iter().map(|change| {
                    change.replacen('c', "C", usize::from(change.starts_with('c'))).replacen("deleted", "Removed", 1)
                });
                let next = match call.and_then(|call| setback(call, output)) {
                    _ if output.blocked.is_some() => "Say that this was not allowed.".into(),
                    Some(setback) => format!("{setback} {task}"),
                    None if output.changes.is_empty() => format!("Answer with the value from the output: {task}"),
                    None => "Say what you did.".into(),
                };
                push(
                    &mut chat,
                    "user",
                    printed.into_iter().chain(changes).chain([next]).collect::<Vec<_>>().join("\n"),
                );
            }
        }
    }
    chat
}
