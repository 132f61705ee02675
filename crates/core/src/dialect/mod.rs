//! Tools for models that only take and give plain text.

mod recipes;
pub mod shell;
pub mod tagged;

use crate::model::{Message, Reply, Request};
use crate::protocol::{Event, Events};
use crate::text::paragraphs;

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Dialect {
    /// The server has tools of its own. Calls that come back as text are still understood.
    Native,
    /// Every tool, called as JSON between tags.
    Text,
    /// One code block a turn, taught by example: what a model under 3B parameters can follow.
    Shell,
}

/// How a reply that is being written stands against a constraint.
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

/// A message of a plain chat.
#[derive(Debug, Clone, PartialEq)]
pub struct Plain {
    pub role: &'static str,
    pub content: String,
}

/// Adds to the last message if it has the same role: chat templates want roles to alternate.
fn push(chat: &mut Vec<Plain>, role: &'static str, content: String) {
    match chat.last_mut().filter(|last| last.role == role) {
        Some(last) => last.content = paragraphs([last.content.as_str(), &content]),
        None => chat.push(Plain { role, content }),
    }
}

impl Dialect {
    /// The dialect for a model of this many parameters that has no tools of its own.
    pub fn for_size(parameters: Option<u64>) -> Self {
        if parameters.is_some_and(|count| count < 3_000_000_000) { Self::Shell } else { Self::Text }
    }

    /// The request as a plain chat.
    pub fn write(self, request: &Request<'_>) -> Vec<Plain> {
        if self == Self::Shell && !request.tools.is_empty() {
            return shell::write(request);
        }
        let tools: Vec<_> = request.tools.iter().map(|tool| tool.to_json().to_string()).collect();
        let tools = include_str!("../prompts/tagged.md").replace("{tools}", &tools.join("\n"));
        let system = paragraphs([request.system, if request.tools.is_empty() { "" } else { &tools }, request.orders]);
        let mut chat = vec![Plain { role: "system", content: system }];
        for message in &request.messages {
            match message {
                Message::User { text, context, images } => {
                    let unseen = if images.is_empty() { "" } else { UNSEEN_IMAGE };
                    push(&mut chat, "user", paragraphs([context.as_str(), text]) + unseen);
                }
                Message::Assistant(reply) => push(&mut chat, "assistant", tagged::write_reply(reply)),
                Message::Tool { output, .. } => {
                    let text = output.to_text().replace("</tool_response>", "<\\/tool_response>");
                    let unseen = if output.image.is_some() { UNSEEN_IMAGE } else { "" };
                    push(&mut chat, "user", format!("<tool_response>\n{text}{unseen}\n</tool_response>"));
                }
            }
        }
        chat
    }

    /// Turns the calls written in a reply's text into calls.
    pub fn read(self, reply: &mut Reply, request: &Request<'_>) {
        if let Some((thought, rest)) = split_thought(&reply.text) {
            (reply.reasoning, reply.text) = (thought.into(), rest.into());
        }
        if request.tools.is_empty() || !reply.calls.is_empty() {
            return;
        }
        if self == Self::Shell {
            shell::extract(reply, request);
        }
        if reply.calls.is_empty() {
            tagged::extract(reply, request);
        }
    }
}

/// Some servers leave a reasoning model's thoughts at the start of its text.
fn split_thought(text: &str) -> Option<(&str, &str)> {
    let thinking = text.trim_start().strip_prefix("<think>")?;
    Some(thinking.split_once("</think>").map_or((thinking, ""), |(thought, rest)| (thought, rest.trim_start())))
}

pub const UNSEEN_IMAGE: &str = "\n[This model cannot see images.]";

/// Streams a reply's text to the user, holding back what may turn out to be a call.
pub struct Prose<'a> {
    events: &'a Events,
    dialect: Dialect,
    sent: usize,
    holding: bool,
}

impl<'a> Prose<'a> {
    pub fn new(dialect: Dialect, events: &'a Events) -> Self {
        Self { events, dialect, sent: 0, holding: false }
    }

    /// `text` is all of the reply so far.
    pub fn update(&mut self, text: &str) {
        let text = split_thought(text).map_or(text, |(_, rest)| rest);
        let text = if self.dialect == Dialect::Shell { shell::prose(text) } else { text };
        let Some(new) = text.get(self.sent..).filter(|_| !self.holding) else { return };
        let call = tagged::openings(new).next();
        self.holding = call.is_some();
        let unsure = new.rfind('<').filter(|at| new.len() - at < tagged::OPEN.len());
        self.finish(text.split_at(self.sent + call.or(unsure).unwrap_or(new.len())).0);
    }

    /// Sends what was held back. `text` is the reply without its calls.
    pub fn finish(&mut self, text: &str) {
        if let Some(new) = text.get(self.sent..).filter(|new| !new.is_empty()) {
            self.events.send(Event::Text { text: new.into() });
            self.sent = text.len();
        }
    }
}
