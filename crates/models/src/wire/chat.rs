//! A request as a Chat Completions body.

use prentice_core::tool::ToolSpec;
use serde_json::{Value, json};

use super::turns::{Prompt, Said, Turn};
use super::{Target, items, marked, text, words};
use crate::Quirk::*;
use crate::form::Form;

/// Google's word for a call that no Gemini model made.
const UNSIGNED: &str = "skip_thought_signature_validator";

pub fn body(target: &Target<'_>, prompt: &Prompt<'_>) -> Value {
    let mut body = json!({ "messages": messages(target, prompt) });
    if !target.form.has(NoStreamOptions) && !target.form.has(NoExtras) {
        body["stream_options"] = json!({ "include_usage": true });
    }
    if !prompt.tools.is_empty() {
        body["tools"] = prompt.tools.iter().map(ToolSpec::to_json).collect();
    }
    target.facts.effort.iter().for_each(|effort| body["reasoning_effort"] = effort.as_str().into());
    body
}

fn picture(url: &str) -> Value {
    json!({ "type": "image_url", "image_url": { "url": url } })
}

fn messages(target: &Target<'_>, prompt: &Prompt<'_>) -> Vec<Value> {
    // A mark goes on a part. All text is then in parts, so that a message stays the same once its mark has moved on.
    let content = |text: &str, is_marked| {
        if target.wants(CacheMarks) { json!([marked(words(text), is_marked)]) } else { text.into() }
    };
    let mut messages = vec![json!({ "role": "system", "content": content(&prompt.system, !prompt.marks.is_empty()) })];
    let mut push = |message: Value| {
        let is_after_model =
            messages.last().is_some_and(|last| last["role"] == "assistant" || last["role"] == "system");
        if target.form.has(AlternateRoles) && message["role"] == "user" && !is_after_model {
            messages.push(assistant(&Said::filler(), target.form));
        }
        messages.push(message);
    };
    // A tool message holds only text, so images follow the turn's last result in a user message.
    let mut images = Vec::new();
    for (index, turn) in prompt.turns.iter().enumerate() {
        let is_marked = prompt.marks.contains(&index);
        push(match turn {
            Turn::User(text, seen) if seen.is_empty() => json!({ "role": "user", "content": content(text, is_marked) }),
            Turn::User(text, seen) => {
                let parts = seen
                    .iter()
                    .copied()
                    .map(picture)
                    .chain([marked(words(text), is_marked && target.wants(CacheMarks))]);
                json!({ "role": "user", "content": Vec::from_iter(parts) })
            }
            Turn::Assistant(said) => assistant(said, target.form),
            Turn::Result { id, text, image, .. } => {
                images.extend(image.map(picture));
                json!({ "role": "tool", "tool_call_id": id, "content": content(text, is_marked) })
            }
        });
        if !images.is_empty() && !matches!(prompt.turns.get(index + 1), Some(Turn::Result { .. })) {
            images.insert(0, words("[The images from the results above.]"));
            push(json!({ "role": "user", "content": std::mem::take(&mut images) }));
        }
    }
    messages
}

/// The first of the original parts says how the reasoning came, and each of the others is a call's signature.
fn assistant(said: &Said<'_>, form: &Form) -> Value {
    let mut message = json!({ "role": "assistant", "content": said.text });
    let (own, signatures) =
        said.original.and_then(|original| original.parts.split_first()).unwrap_or((&Value::Null, &[]));
    let is_displaced = said.original.is_some_and(|original| original.is_displaced);
    let is_sound = |detail: &&Value| {
        let (format, is_signed) =
            (text(&detail["format"]), detail["type"] != "reasoning.text" || !text(&detail["signature"]).is_empty());
        if format.starts_with("anthropic") {
            is_signed && !is_displaced
        } else {
            is_signed || !format.starts_with("google")
        }
    };
    let details = Vec::from_iter(items(&own["details"]).iter().filter(is_sound).cloned());
    match own["field"].as_str().unwrap_or("reasoning_content") {
        _ if form.has(NoReasoning) => {}
        _ if !details.is_empty() => message["reasoning_details"] = details.into(),
        _ if said.reasoning.is_empty() || !items(&own["details"]).is_empty() => {}
        "content" => {
            let thinking = json!({ "type": "thinking", "thinking": [words(said.reasoning)] });
            let spoken = (!said.text.is_empty()).then(|| words(&said.text));
            message["content"] = [thinking].into_iter().chain(spoken).collect();
        }
        field => message[field] = said.reasoning.into(),
    }
    if form.has(AlwaysReasoning) && !form.has(NoReasoning) {
        // DeepSeek refuses an empty text here.
        message["reasoning_content"] = if said.reasoning.is_empty() { " " } else { said.reasoning }.into();
    }
    let calls = said.calls.iter().enumerate().map(|(index, call)| {
        let mut call = json!({ "id": call.id, "type": "function", "function": { "name": call.name, "arguments": call.arguments } });
        let stand_in = (index == 0 && form.has(SignedCalls)).then(|| json!({ "google": { "thought_signature": UNSIGNED } }));
        let signature = signatures.get(index).filter(|signature| !signature.is_null()).cloned();
        signature.or(stand_in).into_iter().for_each(|signature| call["extra_content"] = signature);
        call
    });
    if !said.calls.is_empty() {
        message["tool_calls"] = calls.collect();
    }
    message
}
