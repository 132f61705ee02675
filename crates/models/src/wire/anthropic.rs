//! Anthropic Messages.

use std::collections::BTreeMap;

use prentice_core::model::{Call, Reply};
use serde_json::{Value, json};

use super::turns::{Prompt, Said, Turn};
use super::{Decoder, Draft, Target, append, items, marked, text, words};
use crate::Quirk::*;
use crate::form::Form;

pub fn body(target: &Target<'_>, prompt: &Prompt<'_>) -> Value {
    let (is_bare, mut messages) = (target.form.has(NoExtras), Vec::<Value>::new());
    let mark = |block: Value, is_marked: bool| marked(block, is_marked && !is_bare);
    for (index, turn) in prompt.turns.iter().enumerate() {
        let is_marked = prompt.marks.contains(&index);
        let (role, blocks) = match turn {
            Turn::User(text, seen) => {
                ("user", seen.iter().copied().filter_map(picture).chain([mark(words(text), is_marked)]).collect())
            }
            Turn::Assistant(said) => ("assistant", assistant(said, target.form)),
            Turn::Result { id, text, image, failed } => {
                let content = image.and_then(picture).map_or(text.as_str().into(), |image| json!([words(text), image]));
                let mut block = json!({ "type": "tool_result", "tool_use_id": id, "content": content });
                failed.then(|| block["is_error"] = true.into());
                ("user", vec![mark(block, is_marked)])
            }
        };
        match messages.last_mut().filter(|last| last["role"] == role).and_then(|last| last["content"].as_array_mut()) {
            Some(content) => content.extend(blocks),
            None => messages.push(json!({ "role": role, "content": blocks })),
        }
    }
    let mut body = json!({ "system": [mark(words(&prompt.system), !prompt.marks.is_empty())], "messages": messages });
    if !prompt.tools.is_empty() {
        let tools = prompt.tools.iter();
        body["tools"] = tools
            .map(|tool| json!({ "name": tool.name, "description": tool.description, "input_schema": tool.parameters }))
            .collect();
    }
    if target.facts.thinks == Some(true) && !is_bare {
        body["thinking"] = json!({ "type": "adaptive", "display": "summarized" });
    }
    target.facts.effort.iter().for_each(|effort| body["output_config"] = json!({ "effort": effort }));
    body
}

fn picture(url: &str) -> Option<Value> {
    let (kind, data) = url.strip_prefix("data:")?.split_once(";base64,")?;
    Some(json!({ "type": "image", "source": { "type": "base64", "media_type": kind, "data": data } }))
}

/// A signature covers all that came before it, so a displaced one is left out, like one that never arrived.
fn assistant(said: &Said<'_>, form: &Form) -> Vec<Value> {
    let call = |call: &Call| {
        let input = serde_json::from_str(&call.arguments).unwrap_or_else(|_| json!({}));
        json!({ "type": "tool_use", "id": call.id, "name": call.name, "input": input })
    };
    let mut blocks = said
        .woven("tool_use", |_, one| call(one))
        .unwrap_or_else(|| [words(&said.text)].into_iter().chain(said.calls.iter().map(call)).collect());
    let is_intact = !form.has(NoReasoning) && said.original.is_some_and(|original| !original.is_displaced);
    blocks.retain(|block| match text(&block["type"]) {
        "thinking" => is_intact && !text(&block["signature"]).is_empty(),
        "redacted_thinking" => is_intact,
        "text" => !text(&block["text"]).trim().is_empty(),
        _ => true,
    });
    // Others who speak this protocol sign nothing, and some want their thoughts back all the same.
    if form.has(AlwaysReasoning) && !form.has(NoReasoning) && blocks.iter().all(|block| block["type"] != "thinking") {
        let thought = if said.reasoning.is_empty() { " " } else { said.reasoning };
        blocks.insert(0, json!({ "type": "thinking", "thinking": thought, "signature": "" }));
    }
    blocks
}

#[derive(Default)]
pub struct Blocks {
    /// By their indexes, each with the JSON that was streamed for it.
    blocks: BTreeMap<u64, (Value, String)>,
    /// Uncached, read from the cache, and written to it. Each report replaces only what it has.
    input: [u64; 3],
}

impl Blocks {
    fn start(&mut self, index: u64, block: &Value, reply: &mut Reply) {
        reply.text.push_str(text(&block["text"]));
        reply.reasoning.push_str(text(&block["thinking"]));
        self.blocks.extend(block.is_object().then(|| (index, (block.clone(), String::new()))));
    }

    fn report(&mut self, stop: &Value, usage: &Value, draft: &mut Draft) {
        let fields = ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"];
        self.input.iter_mut().zip(fields).for_each(|(count, field)| *count = usage[field].as_u64().unwrap_or(*count));
        let (total, [_, cached, written]) = (&mut draft.reply.usage, self.input);
        (total.input, total.cached, total.written) =
            (self.input.into_iter().fold(0, u64::saturating_add), cached, written);
        total.output = usage["output_tokens"].as_u64().unwrap_or(total.output);
        draft.finish = stop["stop_reason"].as_str().map(Into::into).or(draft.finish.take());
    }
}

impl Decoder for Blocks {
    fn take(&mut self, kind: &str, event: &Value, draft: &mut Draft) {
        let (index, delta) = (event["index"].as_u64().unwrap_or(0), &event["delta"]);
        match kind {
            "message_start" => self.report(&Value::Null, &event["message"]["usage"], draft),
            "message_delta" => self.report(delta, &event["usage"], draft),
            "message_stop" => draft.is_closed = true,
            "content_block_start" => self.start(index, &event["content_block"], &mut draft.reply),
            "content_block_delta" => {
                let (block, json) = self.blocks.entry(index).or_insert_with(|| (words(""), String::new()));
                json.push_str(text(&delta["partial_json"]));
                draft.reply.text.push_str(text(&delta["text"]));
                draft.reply.reasoning.push_str(text(&delta["thinking"]));
                for field in ["text", "thinking", "signature"] {
                    delta[field].as_str().into_iter().for_each(|more| append(&mut block[field], more));
                }
            }
            _ => {}
        }
    }

    fn take_whole(&mut self, body: &Value, draft: &mut Draft) -> bool {
        items(&body["content"]).iter().zip(0..).for_each(|(block, index)| self.start(index, block, &mut draft.reply));
        self.report(body, &body["usage"], draft);
        body["content"].is_array()
    }

    fn finish(&mut self, reply: &mut Reply) -> Option<Vec<Value>> {
        let part = |(block, json): (Value, String)| match text(&block["type"]) {
            "tool_use" => {
                let arguments =
                    if json.is_empty() { block.get("input").map(Value::to_string).unwrap_or(json) } else { json };
                reply.calls.push(Call { id: text(&block["id"]).into(), name: text(&block["name"]).into(), arguments });
                Some(json!({ "type": "tool_use" }))
            }
            "text" => Some(words(text(&block["text"]))),
            "thinking" | "redacted_thinking" => Some(block),
            _ => None,
        };
        let parts = Vec::from_iter(std::mem::take(&mut self.blocks).into_values().filter_map(part));
        parts.iter().any(|part| text(&part["type"]).ends_with("thinking")).then_some(parts)
    }
}
