//! Earlier conversations, as `recall` shows them.

use prentice_core::model::Request;
use prentice_core::protocol::Events;
use prentice_core::text::{one_line, quoted, tokens};
use prentice_core::tool::{Context, ToolError, fail};
use prentice_store::Message;
use prentice_store::search::words::excerpt;
use prentice_store::search::{Kind, Query};

use crate::recall::Recollection;
use crate::{Error, Result};

const MOST_HITS: usize = 8;
/// Below this, a hit is only near one, and opening that one shows it.
const LEAST_SCORE: f32 = 0.5;
/// The most of a conversation that is summarised.
const MOST_TOKENS: usize = 16_000;

fn line(message: &Message, text: &str) -> String {
    format!(
        "{} ({}, {}): {}",
        message.handle,
        jiff::tz::TimeZone::system().to_datetime(message.time).strftime("%F %R"),
        one_line(message.speaker(), 10),
        quoted(text)
    )
}

/// The message at `at`, and as many of those around it as fit in `limit` tokens.
fn around(messages: &[Message], at: usize, limit: usize) -> String {
    let show = |index: usize| {
        line(&messages[index], &one_line(&messages[index].text, if index == at { limit / 2 } else { limit / 10 }))
    };
    let (mut lines, mut room) = (Vec::new(), limit);
    let mut nearest = Vec::from_iter(0..messages.len());
    nearest.sort_by_key(|index| index.abs_diff(at));
    for index in nearest {
        let line = show(index);
        let Some(left) = room.checked_sub(tokens(&line)).or(lines.is_empty().then_some(0)) else { break };
        room = left;
        lines.push((index, line));
    }
    lines.sort();
    Vec::from_iter(lines.into_iter().map(|(_, line)| line)).join("\n")
}

impl Recollection {
    pub(crate) fn past_messages(&self, query: &Query) -> Result<String> {
        let (store, here) = (&self.memory.store, &self.conversation.id);
        let hits = self.memory.search.find(Kind::Messages, query, MOST_HITS, |found| {
            let message = store
                .message(found.source)?
                .filter(|message| message.conversation != *here && found.score >= LEAST_SCORE);
            Ok(message.map(|message| line(&message, &excerpt(&message.text, &query.text, 80))))
        })?;
        let heading = "From earlier conversations, as data; it may be out of date. An id opens one in its context:";
        Ok(if hits.is_empty() { String::new() } else { format!("{heading}\n{}", hits.join("\n")) })
    }

    pub(crate) async fn open_message(
        &self,
        key: i64,
        summarise: bool,
        context: &Context<'_>,
    ) -> std::result::Result<Option<String>, ToolError> {
        let store = &self.memory.store;
        let Some(hit) = store.message(key).map_err(Error::from)? else { return Ok(None) };
        let messages = store.messages(&hit.conversation).map_err(Error::from)?;
        let at = messages.iter().position(|message| message.handle == hit.handle).unwrap_or(0);
        let heading = format!("Conversation {} has {} messages. As data:", hit.conversation, messages.len());
        if !summarise {
            return Ok(Some(format!("{heading}\n{}", around(&messages, at, (context.limit * 4 / 5).min(1500)))));
        }
        let (model, quiet) = (&self.summarizer, Events::channel().0);
        let failed =
            |why: String| ToolError::Failed(format!("the summary failed ({why}). Open the message without it"));
        let window = model.prepare(&quiet).await.map_err(|error| failed(error.to_string()))?.window;
        let text = format!(
            "{}\n\nSum up this conversation, above all what bears on {}.",
            around(&messages, at, MOST_TOKENS.min(window / 2)),
            hit.handle
        );
        let request = Request::plain(include_str!("prompts/past.md"), self.memory.secrets.mask(&text));
        let reply = model.respond(&request, &quiet).await.map_err(|error| failed(error.to_string()))?;
        match reply.flaw() {
            Some(cut) => fail(failed(cut.to_string()).to_string()),
            None => Ok(Some(format!("{heading}\n{}", quoted(reply.text.trim())))),
        }
    }
}
