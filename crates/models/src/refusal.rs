//! What to do about a request that a server turned down.

use std::time::Duration;

use prentice_core::dialect::Dialect;
use prentice_core::text::one_line;
use serde_json::Value;

use crate::encode::Form;

pub struct Refusal {
    pub status: u16,
    pub message: String,
    /// The error object, or the whole body.
    error: Value,
    pub retry_after: Option<Duration>,
}

impl Refusal {
    pub fn new(status: u16, body: &str, retry_after: Option<Duration>) -> Self {
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        let json = json.get(0).unwrap_or(&json);
        let error = json.get("error").unwrap_or(json).clone();
        let message = error["message"].as_str().or(error.as_str()).or(error["detail"].as_str()).unwrap_or(body);
        Self { status, message: one_line(message, 200), error, retry_after }
    }

    /// An error that arrives inside a stream, after a 200.
    pub fn in_stream(chunk: &Value) -> Self {
        let status = chunk["error"]["code"].as_u64().and_then(|code| code.try_into().ok());
        Self::new(status.unwrap_or(500), &chunk.to_string(), None)
    }

    fn says(&self, phrases: &[&str]) -> bool {
        let text = format!("{} {} {}", self.message, self.error["code"], self.error["type"]).to_lowercase();
        phrases.iter().any(|phrase| text.contains(phrase))
    }

    pub fn is_overflow(&self) -> bool {
        let phrases = [
            "context length",
            "context_length",
            "context size",
            "context_size",
            "context window",
            "prompt is too long",
            "maximum model length",
        ];
        self.status == 413 || (self.status != 429 && self.says(&phrases))
    }

    /// The window that an overflow names: of the sizes in its message, the request's is the larger.
    pub fn window(&self) -> Option<usize> {
        let message = self.message.replace(',', "");
        let mut sizes = message
            .split(|c: char| !c.is_ascii_digit())
            .filter_map(|digits| digits.parse().ok())
            .filter(|size| *size >= 1000);
        let first_two = sizes.next().map(|first: usize| first.min(sizes.next().unwrap_or(first)));
        self.error["n_ctx"].as_u64().map(|size| size as usize).or(first_two)
    }

    pub fn is_transient(&self) -> bool {
        matches!(self.status, 408 | 409 | 429 | 500..) && self.status != 501 && !self.says(&["insufficient_quota"])
    }

    /// A plainer form that the server may accept, and what to tell the user about it.
    pub fn plainer(&self, form: Form) -> Option<(Form, Option<&'static str>)> {
        let no_tools = [
            "not support tools",
            "support tool use",
            "tools param requires",
            "enable-auto-tool-choice",
            "tools are not supported",
        ];
        if !matches!(self.status, 400 | 404 | 422 | 500) {
            None
        } else if form.dialect == Dialect::Native && self.says(&no_tools) {
            Some((
                Form { dialect: Dialect::Text, ..form },
                Some("The server has no native tools, so calls are written as text."),
            ))
        } else if form.stream_options && self.says(&["stream_options"]) {
            Some((Form { stream_options: false, ..form }, None))
        } else if form.reasoning && self.says(&["reasoning_content"]) {
            Some((Form { reasoning: false, ..form }, None))
        } else if form.images && self.says(&["image", "multimodal", "vision"]) {
            Some((Form { images: false, ..form }, Some("The model refused an image, so it goes on without images.")))
        } else {
            None
        }
    }
}

/// `Retry-After` is seconds or a date. OpenAI also sends `Retry-After-Ms`.
pub fn retry_after(headers: &reqwest::header::HeaderMap) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok();
    let until = |date: &str| {
        Some(jiff::fmt::rfc2822::parse(date).ok()?.timestamp().duration_since(jiff::Timestamp::now()).as_secs_f64())
    };
    let millis = header("retry-after-ms").and_then(|millis| millis.parse::<f64>().ok());
    let seconds = millis
        .map(|millis| millis / 1000.0)
        .or(header("retry-after").and_then(|value| value.parse().ok().or(until(value))));
    Duration::try_from_secs_f64(seconds?.max(0.0)).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_overflow_gives_the_window_in_each_servers_words() {
        for body in [
            r#"{"error":{"message":"This model's maximum context length is 8192 tokens. However, you requested 9500 tokens (7000 in the messages, 2500 in the completion)."}}"#,
            r#"{"error":{"message":"the request exceeds the available context size","type":"exceed_context_size_error","n_ctx":8192}}"#,
            r#"{"error":{"message":"prompt is too long: 20,000 tokens > 8,192 maximum"}}"#,
        ] {
            let refusal = Refusal::new(400, body, None);
            assert_eq!((refusal.is_overflow(), refusal.window()), (true, Some(8192)), "{body}");
        }
    }
}
