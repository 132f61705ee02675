//! Replies in each protocol, streamed as its vendor's SDK describes.

use serde_json::{Value, json};

use super::server::{Response, bash, events, say};

pub const PROTOCOLS: [&str; 3] = ["chat", "responses", "anthropic"];

fn named(list: impl IntoIterator<Item = Value>) -> Response {
    events(
        list.into_iter()
            .map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap()))
            .collect(),
    )
}

/// Each block's text, thought, signature and input come as deltas. It reads 100 tokens, 800 cached and 100 written.
pub fn anthropic(blocks: &[Value], stop: &str) -> Response {
    let usage = json!({ "input_tokens": 100, "cache_read_input_tokens": 800, "cache_creation_input_tokens": 100, "output_tokens": 1 });
    let mut list = vec![json!({ "type": "message_start", "message": { "usage": usage } }), json!({ "type": "ping" })];
    for (index, block) in blocks.iter().enumerate() {
        let (mut start, mut deltas) = (block.clone(), Vec::new());
        for field in ["text", "thinking", "signature"].into_iter().filter(|field| block[field].is_string()) {
            deltas.push(
                json!({ "type": format!("{field}_delta"), field: std::mem::replace(&mut start[field], "".into()) }),
            );
        }
        if let Some(input) = start.get_mut("input").map(|input| std::mem::replace(input, json!({}))) {
            deltas.push(json!({ "type": "input_json_delta", "partial_json": input.as_str().map_or(input.to_string(), Into::into) }));
        }
        list.push(json!({ "type": "content_block_start", "index": index, "content_block": start }));
        list.extend(
            deltas.iter().map(|delta| json!({ "type": "content_block_delta", "index": index, "delta": delta })),
        );
        list.push(json!({ "type": "content_block_stop", "index": index }));
    }
    list.push(json!({ "type": "message_delta", "delta": { "stop_reason": stop }, "usage": { "output_tokens": 50 } }));
    named(list.into_iter().chain([json!({ "type": "message_stop" })]))
}

pub fn tool_use(id: &str, name: &str, input: Value) -> Value {
    json!({ "type": "tool_use", "id": id, "name": name, "input": input })
}

/// `reason` says why it is incomplete, if it is.
pub fn responses(items: &[Value], reason: Option<&str>) -> Response {
    let list = items.iter().enumerate().flat_map(|(index, item)| {
        let delta = item["content"][0]["text"]
            .as_str()
            .map(|text| json!({ "type": "response.output_text.delta", "output_index": index, "delta": text }));
        let added =
            json!({ "type": "response.output_item.added", "output_index": index, "item": { "type": item["type"] } });
        [added]
            .into_iter()
            .chain(delta)
            .chain([json!({ "type": "response.output_item.done", "output_index": index, "item": item })])
    });
    let status = reason.map_or("completed", |_| "incomplete");
    let response =
        json!({ "id": "r", "status": status, "incomplete_details": reason.map(|reason| json!({ "reason": reason })) });
    named(list.chain([json!({ "type": format!("response.{status}"), "response": response })]))
}

pub fn function_call(id: &str, name: &str, arguments: Value) -> Value {
    let arguments = arguments.as_str().map_or(arguments.to_string(), Into::into);
    json!({ "type": "function_call", "id": format!("fc_{id}"), "call_id": id, "name": name, "arguments": arguments })
}

pub fn say_in(protocol: &str, text: &str) -> Response {
    match protocol {
        "anthropic" => anthropic(&[json!({ "type": "text", "text": text })], "end_turn"),
        "responses" => responses(
            &[json!({ "type": "message", "role": "assistant", "content": [{ "type": "output_text", "text": text }] })],
            None,
        ),
        _ => say(text),
    }
}

pub fn bash_in(protocol: &str, script: &str) -> Response {
    let (id, arguments) = (format!("call_{}", fastrand::u32(..)), json!({ "script": script }));
    match protocol {
        "anthropic" => anthropic(&[tool_use(&id, "code_run", arguments)], "tool_use"),
        "responses" => responses(&[function_call(&id, "code_run", arguments)], None),
        _ => bash(script),
    }
}
