//! A request as any server takes it, whichever models and protocols its history was made with.

use std::borrow::Cow;
use std::collections::HashSet;

use prentice_core::dialect::{Dialect, UNSEEN_IMAGE};
use prentice_core::model::{Call, Message, Original, Request};
use prentice_core::text::paragraphs;
use prentice_core::tool::ToolSpec;
use serde_json::Value;

use super::{Protocol, Target};
use crate::Quirk;

/// Stands for words where a server wants some and there are none.
const NOTHING: &str = "[empty]";

pub struct Prompt<'a> {
    pub system: String,
    pub tools: Vec<ToolSpec>,
    /// The first is the user's, and no text is blank. Each call has an id of its own, and is followed by its result.
    pub turns: Vec<Turn<'a>>,
    /// The turns after which the prefix is worth caching: the settled part, the last request, and this one.
    pub marks: Vec<usize>,
}

pub enum Turn<'a> {
    /// With the addresses of its images.
    User(String, Vec<&'a str>),
    Assistant(Said<'a>),
    Result {
        id: String,
        text: String,
        image: Option<&'a str>,
        failed: bool,
    },
}

#[derive(Default)]
pub struct Said<'a> {
    pub text: Cow<'a, str>,
    pub calls: Vec<Call>,
    /// These two only go back to the model that wrote them.
    pub reasoning: &'a str,
    pub original: Option<&'a Original>,
}

impl Said<'_> {
    pub fn filler() -> Self {
        Self { text: "Noted.".into(), ..Self::default() }
    }

    /// The original parts, with each that `is_call` filled by its call, or `None` if they do not match.
    pub fn woven(&self, is_call: &str, fill: impl Fn(&Value, &Call) -> Value) -> Option<Vec<Value>> {
        let mut calls = self.calls.iter();
        let part = |part: &Value| Some(if part["type"] == is_call { fill(part, calls.next()?) } else { part.clone() });
        let parts = self.original?.parts.iter().map(part).collect::<Option<_>>()?;
        calls.next().is_none().then_some(parts)
    }
}

fn words(text: String) -> String {
    if text.trim().is_empty() { NOTHING.into() } else { text }
}

fn is_tame(text: &str, longest: usize) -> bool {
    (1..=longest).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_-".contains(&byte))
}

impl<'a> Prompt<'a> {
    pub fn new(request: &'a Request<'_>, target: &Target<'_>, protocol: Protocol) -> Self {
        let (form, mut turns, mut settled) = (target.form, Vec::new(), None);
        let (system, tools) = if form.dialect == Dialect::Native {
            let (mut used, mut owed) = (HashSet::new(), Vec::new().into_iter());
            for (index, message) in request.messages.iter().enumerate() {
                turns.push(match message {
                    Message::User { text, context, images } => {
                        let unseen = if !images.is_empty() && form.has(Quirk::NoImages) { UNSEEN_IMAGE } else { "" };
                        let seen = images.iter().filter(|_| unseen.is_empty()).map(|image| &*image.url);
                        Turn::User(words(paragraphs([context.as_str(), text]) + unseen), seen.collect())
                    }
                    Message::Assistant(reply) if reply.calls.is_empty() && reply.text.trim().is_empty() => continue,
                    Message::Assistant(reply) => {
                        let is_own = reply.model == target.name;
                        let calls = Vec::from_iter(reply.calls.iter().map(|call| {
                            let is_kept = is_own && protocol == Protocol::Chat;
                            tame(call, is_kept, form.has(Quirk::ShortIds), &mut used)
                        }));
                        owed = Vec::from_iter(calls.iter().map(|call| call.id.clone())).into_iter();
                        let original = reply.original.as_ref().filter(|original| original.protocol == protocol.path());
                        Turn::Assistant(Said {
                            text: if reply.text.trim().is_empty() { "".into() } else { reply.text.as_str().into() },
                            calls,
                            reasoning: if is_own { &reply.reasoning } else { "" },
                            original: original.filter(|_| is_own && index >= form.unsealed),
                        })
                    }
                    Message::Tool { output, .. } => {
                        let image = output.image.as_ref().map(|image| &*image.url);
                        let unseen = if image.is_some() && form.has(Quirk::NoImages) { UNSEEN_IMAGE } else { "" };
                        let (id, text) = (owed.next().unwrap_or_default(), words(output.to_text() + unseen));
                        Turn::Result { id, text, image: image.filter(|_| unseen.is_empty()), failed: output.failed }
                    }
                });
                settled = if index < request.settled { Some(turns.len() - 1) } else { settled };
            }
            (request.system_text(), super::tools(request.tools, form))
        } else {
            let mut chat = form.dialect.write(request).into_iter();
            let system = chat.next().map(|system| system.content).unwrap_or_default();
            turns.extend(chat.map(|plain| match plain.role {
                "assistant" => Turn::Assistant(Said { text: words(plain.content).into(), ..Said::default() }),
                _ => Turn::User(words(plain.content), Vec::new()),
            }));
            (system, Vec::new())
        };
        if !matches!(turns.first(), Some(Turn::User(..))) {
            turns.insert(0, Turn::User(NOTHING.into(), Vec::new()));
            settled = settled.map(|settled| settled + 1);
        }
        // Few models can go on from their own words.
        turns.extend(matches!(turns.last(), Some(Turn::Assistant(_))).then(|| Turn::User("Go on.".into(), Vec::new())));
        let previous = turns.iter().rposition(|turn| matches!(turn, Turn::Assistant(_))).map(|reply| reply - 1);
        // Writing the cache costs extra, and a question without tools is asked only once.
        let marks =
            [settled, previous, Some(turns.len() - 1)].into_iter().flatten().filter(|_| !request.tools.is_empty());
        Self { system: words(system), tools, marks: marks.collect(), turns }
    }
}

/// A call with an id, a name and arguments that pass any server's checks. Kimi reads the ids that it made, so those are kept.
fn tame(call: &Call, is_kept: bool, is_short: bool, used: &mut HashSet<String>) -> Call {
    let fits = |id: &str| match is_short {
        true => id.len() == 9 && id.bytes().all(|byte| byte.is_ascii_alphanumeric()),
        false => is_tame(id, 40) || (is_kept && !id.is_empty()),
    };
    let mut id = call.id.clone();
    while !fits(&id) || !used.insert(id.clone()) {
        id = blake3::hash(format!("{id} {}", used.len()).as_bytes()).to_hex().split_at(9).0.into();
    }
    let name = if is_tame(&call.name, 64) { &call.name } else { "unknown" };
    Call { id, name: name.into(), arguments: call.valid_arguments().into() }
}
