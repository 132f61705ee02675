//! The three protocols. Each turns the same repaired [`turns`] into a body, and its stream into a reply.

mod anthropic;
mod chat;
mod chat_reply;
mod responses;
mod schema;
mod turns;

use prentice_core::dialect::{Dialect, shell};
use prentice_core::model::{Call, Cut, Original, Reply, Request, Usage};
use prentice_core::tool::ToolSpec;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::turns::Prompt;
use crate::form::Form;
use crate::refusal::Refusal;
use crate::{Facts, Quirk};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    #[default]
    Chat,
    Responses,
    Anthropic,
}

/// Whom a request is for.
pub struct Target<'a> {
    /// `PROVIDER/MODEL`.
    pub name: &'a str,
    pub model: &'a str,
    pub facts: &'a Facts,
    pub form: &'a Form,
}

impl Target<'_> {
    /// Whether an optional field that `quirk` asks for is sent.
    fn wants(&self, quirk: Quirk) -> bool {
        self.form.has(quirk) && !self.form.has(Quirk::NoExtras)
    }
}

impl Protocol {
    pub(crate) fn path(self) -> &'static str {
        match self {
            Self::Chat => "chat/completions",
            Self::Responses => "responses",
            Self::Anthropic => "messages",
        }
    }

    pub(crate) fn version(self) -> Option<(&'static str, &'static str)> {
        (self == Self::Anthropic).then_some(("anthropic-version", "2023-06-01"))
    }

    pub(crate) fn body(self, target: &Target<'_>, request: &Request<'_>) -> Value {
        let prompt = Prompt::new(request, target, self);
        let mut body = match self {
            Self::Chat => chat::body(target, &prompt),
            Self::Responses => responses::body(target, &prompt),
            Self::Anthropic => anthropic::body(target, &prompt),
        };
        (body["model"], body["stream"]) = (target.model.into(), true.into());
        if target.wants(Quirk::CacheKey) && self != Self::Anthropic {
            // Requests that begin alike are sent to the machine that has that beginning.
            body["prompt_cache_key"] = blake3::hash(prompt.system.as_bytes()).to_hex().split_at(32).0.into();
        }
        let mut cap = target.form.cap;
        if target.form.dialect == Dialect::Shell && !request.tools.is_empty() {
            let shape = shell::Shape::of(request);
            (body["temperature"], cap) = (shape.temperature.into(), Some(shell::MOST_TOKENS));
            // llama.cpp's field. A server that lacks it gets by on the examples.
            if !target.form.has(Quirk::NoExtras) {
                body["grammar"] = shape.grammar().into();
            }
        }
        let field = match self {
            Self::Responses => "max_output_tokens",
            Self::Chat if target.form.has(Quirk::CompletionTokens) => "max_completion_tokens",
            _ => "max_tokens",
        };
        cap.into_iter().for_each(|cap| body[field] = cap.into());
        target.facts.body.iter().for_each(|(key, value)| body[key] = value.clone());
        body
    }

    pub(crate) fn assembly(self) -> Assembly {
        let decoder: Box<dyn Decoder> = match self {
            Self::Chat => Box::<chat_reply::Chunks>::default(),
            Self::Responses => Box::<responses::Items>::default(),
            Self::Anthropic => Box::<anthropic::Blocks>::default(),
        };
        Assembly { protocol: self, decoder, draft: Draft::default() }
    }
}

/// A reply so far.
#[derive(Default)]
struct Draft {
    reply: Reply,
    /// Why the model stopped, in its server's word.
    finish: Option<String>,
    /// The stream has had its closing mark.
    is_closed: bool,
}

trait Decoder: Send {
    /// Takes one event of a stream.
    fn take(&mut self, kind: &str, event: &Value, draft: &mut Draft);

    /// Takes a reply that was not streamed, if `body` is one.
    fn take_whole(&mut self, body: &Value, draft: &mut Draft) -> bool;

    /// Completes the reply, and gives what must go back to the model in the protocol's own form.
    fn finish(&mut self, reply: &mut Reply) -> Option<Vec<Value>>;
}

pub struct Assembly {
    protocol: Protocol,
    decoder: Box<dyn Decoder>,
    draft: Draft,
}

impl Assembly {
    pub fn reply(&self) -> &Reply {
        &self.draft.reply
    }

    pub fn is_closed(&self) -> bool {
        self.draft.is_closed
    }

    /// Takes an event's data and name, and says if the stream can go on.
    pub fn take(&mut self, data: &str, name: Option<&str>) -> Result<bool, Refusal> {
        self.draft.is_closed |= data == "[DONE]";
        if self.draft.is_closed {
            return Ok(true);
        }
        let Ok(event) = serde_json::from_str::<Value>(data) else {
            // An event that cannot be read is a hole in the reply.
            self.abort();
            return Ok(false);
        };
        let kind = event["type"].as_str().or(name).unwrap_or_default();
        match [&event["error"], &event["response"]["error"]].into_iter().find(|error| !error.is_null()) {
            Some(error) => return Err(Refusal::in_stream(error)),
            None if kind == "error" => return Err(Refusal::in_stream(&event)),
            None => self.decoder.take(kind, &event, &mut self.draft),
        }
        Ok(true)
    }

    pub fn has_begun(&self) -> bool {
        let Reply { text, reasoning, calls, .. } = self.reply();
        !(text.is_empty() && reasoning.is_empty() && calls.is_empty())
    }

    pub fn abort(&mut self) {
        self.draft.finish = Some("abort".into());
    }

    pub fn take_whole(&mut self, body: &Value) -> bool {
        self.draft.is_closed = true;
        body["error"].is_null() && self.decoder.take_whole(body, &mut self.draft)
    }

    pub fn finish(mut self) -> Reply {
        let Draft { mut reply, finish, is_closed } = self.draft;
        let original = |parts| Original { protocol: self.protocol.path().into(), parts, is_displaced: false };
        reply.original = self.decoder.finish(&mut reply).map(original);
        let is_partial =
            |call: &Call| serde_json::from_str::<IgnoredAny>(&call.arguments).is_err_and(|error| error.is_eof());
        let partial = reply.calls.iter().any(is_partial);
        reply.cut = match finish.as_deref() {
            Some("content_filter" | "refusal" | "sensitive") => Some(Cut::Filtered),
            Some("length" | "max_tokens" | "model_length" | "max_output_tokens" | "model_context_window_exceeded") => {
                Some(Cut::Limit)
            }
            Some("abort" | "error" | "insufficient_system_resource" | "network_error" | "pause_turn") => {
                Some(Cut::Connection)
            }
            None if partial || !is_closed => Some(Cut::Connection),
            // The model says that it finished its calls, so a broken one is its mistake, and it is told so.
            Some("tool_calls" | "tool_use") => None,
            _ => partial.then_some(Cut::MidCall),
        };
        reply
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

fn words(text: &str) -> Value {
    serde_json::json!({ "type": "text", "text": text })
}

/// The prefix is cached up to a part that is marked.
fn marked(mut part: Value, is_marked: bool) -> Value {
    is_marked.then(|| part["cache_control"] = serde_json::json!({ "type": "ephemeral" }));
    part
}

/// Adds to a field that holds text.
fn append(field: &mut Value, more: &str) {
    match field {
        Value::String(text) => text.push_str(more),
        _ => *field = more.into(),
    }
}

/// Usage as Chat Completions, Responses and those who extend them report it.
fn usage(usage: &Value) -> Option<Usage> {
    let first = |paths: &str| paths.split(' ').find_map(|path| usage.pointer(path)?.as_u64());
    let input = first("/prompt_tokens /input_tokens")?;
    // Gemini and xAI leave reasoning out of the completion's tokens, but not out of the total.
    let rest = first("/total_tokens").map(|total| total.saturating_sub(input));
    let upstream = usage["cost_details"]["upstream_inference_cost"].as_f64().filter(|_| usage["is_byok"] == true);
    let cost = usage["cost"].as_f64().or(usage["cost_in_usd_ticks"].as_f64().map(|ticks| ticks / 1e10));
    Some(Usage {
        input,
        output: first("/completion_tokens /output_tokens").max(rest).unwrap_or(0),
        cached: first("/prompt_tokens_details/cached_tokens /input_tokens_details/cached_tokens /prompt_cache_hit_tokens /cached_tokens").unwrap_or(0),
        written: first(
            "/prompt_tokens_details/cache_write_tokens /input_tokens_details/cache_write_tokens \
             /prompt_tokens_details/cache_creation_input_tokens",
        )
        .unwrap_or(0),
        cost: (cost.unwrap_or(0.0) + upstream.unwrap_or(0.0)).max(0.0),
    })
}

/// The tools, with schemas that the server takes.
fn tools(specs: &[ToolSpec], form: &Form) -> Vec<ToolSpec> {
    let plain = |spec: &ToolSpec| schema::simplify(&spec.parameters, form.has(Quirk::PlainSchemas));
    specs
        .iter()
        .map(|spec| ToolSpec {
            name: spec.name.clone(),
            description: spec.description.clone(),
            parameters: plain(spec),
        })
        .collect()
}

#[cfg(test)]
mod tests;
