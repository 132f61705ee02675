//! A request as a Chat Completions body.

use prentice_core::dialect::{Dialect, UNSEEN_IMAGE, shell};
use prentice_core::model::{Message, Request};
use prentice_core::text::paragraphs;
use prentice_core::tool::ToolSpec;
use serde_json::{Value, json};

/// What a server accepts. Each field can be turned down by a refusal.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Form {
    pub dialect: Dialect,
    pub images: bool,
    pub stream_options: bool,
    pub reasoning: bool,
}

pub fn body(model: &str, request: &Request<'_>, form: Form) -> Value {
    let mut body = json!({ "model": model, "stream": true });
    if form.stream_options {
        body["stream_options"] = json!({ "include_usage": true });
    }
    if form.dialect == Dialect::Native {
        body["messages"] = messages(request, form).into();
        if !request.tools.is_empty() {
            body["tools"] = request.tools.iter().map(ToolSpec::to_json).collect();
        }
        return body;
    }
    body["messages"] = json!(form.dialect.write(request));
    if form.dialect == Dialect::Shell && !request.tools.is_empty() {
        let shape = shell::Shape::of(request);
        body["temperature"] = shape.temperature.into();
        body["max_tokens"] = shell::MOST_TOKENS.into();
        // llama.cpp's field. A server that lacks it gets by on the examples.
        body["grammar"] = shape.grammar().into();
    }
    body
}

fn messages(request: &Request<'_>, form: Form) -> Vec<Value> {
    let mut messages = vec![json!({ "role": "system", "content": request.system_text() })];
    // A tool message holds only text, so images follow the turn's last result in a user message.
    let mut images = Vec::new();
    for (index, message) in request.messages.iter().enumerate() {
        messages.push(match message {
            Message::User { text, context } => json!({ "role": "user", "content": paragraphs([context.as_str(), text]) }),
            Message::Assistant(reply) => {
                let mut message = json!({ "role": "assistant", "content": reply.text });
                if form.reasoning && !reply.reasoning.is_empty() {
                    message["reasoning_content"] = reply.reasoning.as_str().into();
                }
                if !reply.calls.is_empty() {
                    let calls = reply.calls.iter().map(|call| {
                        json!({ "id": call.id, "type": "function", "function": { "name": call.name, "arguments": call.valid_arguments() } })
                    });
                    message["tool_calls"] = calls.collect();
                }
                message
            }
            Message::Tool { id, output } => {
                let (text, image) = (output.to_text(), &output.image);
                let shown = image.iter().filter(|_| form.images);
                images.extend(shown.map(|image| json!({ "type": "image_url", "image_url": { "url": image.url } })));
                let unseen = if image.is_some() && !form.images { UNSEEN_IMAGE } else { "" };
                json!({ "role": "tool", "tool_call_id": id, "content": format!("{text}{unseen}") })
            }
        });
        if !images.is_empty() && !matches!(request.messages.get(index + 1), Some(Message::Tool { .. })) {
            images.insert(0, json!({ "type": "text", "text": "[The images from the results above.]" }));
            messages.push(json!({ "role": "user", "content": std::mem::take(&mut images) }));
        }
    }
    messages
}
