//! OpenAI Responses. Nothing is stored with the provider: reasoning comes encrypted, and goes back so.

use prentice_core::model::{Call, Reply};
use serde_json::{Value, json};

use super::turns::{Prompt, Said, Turn};
use super::{Decoder, Draft, Target, append, items, text};
use crate::Quirk::*;
use crate::form::Form;

pub fn body(target: &Target<'_>, prompt: &Prompt<'_>) -> Value {
    let input = prompt.turns.iter().flat_map(|turn| match turn {
        Turn::User(text, seen) => vec![json!({ "role": "user", "content": content(text, seen) })],
        Turn::Assistant(said) => assistant(said, target.form),
        Turn::Result { id, text, image, .. } => {
            vec![json!({ "type": "function_call_output", "call_id": id, "output": content(text, image.as_slice()) })]
        }
    });
    let mut body = json!({ "instructions": prompt.system, "input": Vec::from_iter(input), "store": false });
    if !prompt.tools.is_empty() {
        // Left unsaid, `strict` makes every argument a required one.
        let tools = prompt.tools.iter().map(|tool| {
            json!({ "type": "function", "name": tool.name, "description": tool.description, "parameters": tool.parameters, "strict": false })
        });
        body["tools"] = tools.collect();
    }
    if !target.form.has(NoExtras) {
        body["include"] = json!(["reasoning.encrypted_content"]);
    }
    target.facts.effort.iter().for_each(|effort| body["reasoning"] = json!({ "effort": effort }));
    body
}

fn content(text: &str, images: &[&str]) -> Value {
    let pictures = images.iter().map(|url| json!({ "type": "input_image", "image_url": url, "detail": "auto" }));
    if images.is_empty() {
        text.into()
    } else {
        [json!({ "type": "input_text", "text": text })].into_iter().chain(pictures).collect()
    }
}

/// An item's id refers to the reasoning before it, so they go back together or not at all.
fn assistant(said: &Said<'_>, form: &Form) -> Vec<Value> {
    let call = |item: &Value, call: &Call| {
        let mut item = item.clone();
        for (field, value) in [("call_id", &call.id), ("name", &call.name), ("arguments", &call.arguments)] {
            item[field] = value.as_str().into();
        }
        item
    };
    let is_whole = |item: &Value| {
        let has_content = !text(&item["encrypted_content"]).is_empty() || !items(&item["content"]).is_empty();
        item["type"] != "reasoning" || (has_content && !form.has(NoReasoning))
    };
    said.woven("function_call", call).filter(|items| items.iter().all(is_whole)).unwrap_or_else(|| {
        let spoken = json!({ "type": "message", "role": "assistant", "content": said.text });
        let calls = said.calls.iter().map(|one| call(&json!({ "type": "function_call" }), one));
        (!said.text.is_empty()).then_some(spoken).into_iter().chain(calls).collect()
    })
}

/// The output so far, each item with its index and whether it is done.
#[derive(Default)]
pub struct Items(Vec<(Option<u64>, Value, bool)>);

impl Items {
    /// The item that an event is about. llama.cpp names it by id alone.
    fn find(&mut self, event: &Value) -> Option<&mut (Option<u64>, Value, bool)> {
        let (index, id) = (event["output_index"].as_u64(), event.get("item_id").unwrap_or(&event["item"]["id"]));
        self.0.iter_mut().rev().find(|(at, item, is_done)| match index {
            Some(_) => *at == index,
            None => {
                !is_done
                    && (item["id"] == *id || (id.is_string() && item["call_id"] == *id) || item["id"].is_null())
                    && event["item"].get("call_id").is_none_or(|call| item["call_id"] == *call)
            }
        })
    }

    fn put(&mut self, event: &Value, is_done: bool) {
        let Some(item) = event.get("item").filter(|item| item.is_object()) else { return };
        let entry = (event["output_index"].as_u64(), item.clone(), is_done);
        match self.find(event).filter(|_| is_done) {
            Some(found) => *found = entry,
            None => self.0.push(entry),
        }
    }

    /// The closing event may repeat all the output, but need not.
    fn close(&mut self, response: &Value, draft: &mut Draft) {
        if self.0.is_empty() || (self.0.iter().any(|(.., is_done)| !is_done) && !items(&response["output"]).is_empty())
        {
            self.0 = items(&response["output"])
                .iter()
                .filter(|item| item.is_object())
                .map(|item| (None, item.clone(), true))
                .collect();
        }
        draft.reply.usage = super::usage(&response["usage"]).unwrap_or_default();
        let finish = match (text(&response["status"]), text(&response["incomplete_details"]["reason"])) {
            (_, reason @ ("max_output_tokens" | "content_filter")) => reason,
            ("incomplete" | "failed" | "cancelled", _) => "abort",
            _ => "stop",
        };
        (draft.finish, draft.is_closed) = (Some(finish.into()), true);
    }
}

impl Decoder for Items {
    fn take(&mut self, kind: &str, event: &Value, draft: &mut Draft) {
        let (delta, reply) = (text(&event["delta"]), &mut draft.reply);
        match kind.trim_start_matches("response.") {
            "output_item.added" => self.put(event, false),
            "output_item.done" => self.put(event, true),
            "output_text.delta" | "refusal.delta" => reply.text.push_str(delta),
            "reasoning_summary_text.delta" | "reasoning_text.delta" => reply.reasoning.push_str(delta),
            "function_call_arguments.delta" => {
                self.find(event).into_iter().for_each(|(_, item, _)| append(&mut item["arguments"], delta))
            }
            "completed" | "incomplete" | "failed" => self.close(&event["response"], draft),
            _ => {}
        }
    }

    fn take_whole(&mut self, body: &Value, draft: &mut Draft) -> bool {
        self.close(body, draft);
        body["output"].is_array()
    }

    fn finish(&mut self, reply: &mut Reply) -> Option<Vec<Value>> {
        let (mut parts, mut spoken) = (Vec::new(), String::new());
        for (_, mut item, is_done) in std::mem::take(&mut self.0) {
            match text(&item["type"]) {
                "function_call" => {
                    let [id, name, arguments] =
                        ["call_id", "name", "arguments"].map(|field| text(&item[field].take()).into());
                    reply.calls.push(Call { id, name, arguments });
                }
                "message" => spoken.extend(
                    items(&item["content"]).iter().flat_map(|part| [&part["text"], &part["refusal"]].map(text)),
                ),
                // Its encrypted content is whole only once it is done.
                "reasoning" if !is_done => item = json!({ "type": "reasoning" }),
                "reasoning" => {}
                _ => continue,
            }
            parts.push(item);
        }
        if reply.text.is_empty() {
            reply.text.clone_from(&spoken);
        }
        let is_needed = parts.iter().any(|item| item["type"] == "reasoning" || item["phase"].is_string());
        (is_needed && spoken == reply.text).then_some(parts)
    }
}
