//! What a server means when it turns a request down. Each has its own statuses and words.

use std::time::Duration;

use prentice_core::text::one_line;
use serde_json::Value;

pub struct Refusal {
    pub status: u16,
    pub message: String,
    /// The status that an error in a stream stands for, and llama.cpp's window.
    code: Option<u64>,
    n_ctx: Option<u64>,
    /// All that it says, in lower case.
    words: String,
    pub retry_after: Option<Duration>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cause {
    Key,
    Model,
    /// Money or a day's allowance has run out.
    Quota,
    /// It may pass.
    Busy,
    Request,
}

const OVERFLOW: [&str; 15] = [
    "model token limit",
    "context length",
    "context_length",
    "context size",
    "context_size",
    "context window",
    "context limit",
    "prompt is too long",
    "prompt too long",
    "prompt exceeds",
    "maximum model length",
    "maximum prompt length",
    "input token count",
    "reduce the length of the messages",
    "range of input length",
];
const QUOTA: [&str; 12] = [
    "insufficient_quota",
    "exceeded_current_quota",
    "credit balance",
    "credit_balance",
    "insufficient balance",
    "available credits",
    "spend_limit",
    "usage limit",
    "arrearage",
    "per day",
    "perday",
    "limit: 0",
];
const NO_MODEL: [&str; 7] = [
    "model_not_found",
    "model not found",
    "model not exist",
    "unknown model",
    "invalid model",
    "not a valid model",
    "deploymentnotfound",
];

impl Refusal {
    pub fn new(status: u16, body: &str, retry_after: Option<Duration>) -> Self {
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        let json = json.get(0).unwrap_or(&json);
        let error = json.get("error").unwrap_or(json);
        // OpenRouter passes on what the provider behind it said.
        let inner = error["metadata"]["raw"].as_str().map(|raw| Self::new(status, raw, None).message);
        let message = error["message"].as_str().or(error.as_str()).or(error["detail"].as_str()).unwrap_or(body);
        let message = inner.as_deref().unwrap_or(message);
        let details = [&error["code"], &error["type"], &error["param"], &error["details"]].map(Value::to_string);
        let words = format!("{} {}", one_line(message, 1000), details.join(" ")).to_lowercase();
        let (code, n_ctx) = (error["code"].as_u64(), error["n_ctx"].as_u64());
        Self {
            status,
            message: one_line(message, 200),
            code,
            n_ctx,
            retry_after: retry_after.or(delay_in(&words)),
            words,
        }
    }

    /// An error that arrives inside a stream, after a 200.
    pub fn in_stream(error: &Value) -> Self {
        let refusal = Self::new(500, &error.to_string(), None);
        let code = refusal.code.filter(|code| (400..600).contains(code)).map(|code| code as u16);
        let kinds = [("rate_limit", 429), ("authentication", 401), ("invalid_", 400), ("_policy", 400)];
        let kind = kinds.iter().find(|(word, _)| refusal.says(&[word])).map(|(_, status)| *status);
        Self { status: code.or(kind).unwrap_or(500), ..refusal }
    }

    pub fn says(&self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.words.contains(phrase))
    }

    pub fn cause(&self) -> Cause {
        match self.status {
            // Qwen calls its limit for a minute a quota.
            429 if self.says(&["allocated quota"]) => Cause::Busy,
            402 => Cause::Quota,
            413 if self.says(&["per minute"]) => Cause::Quota,
            403 if self.says(&["flagged", "moderation"]) => Cause::Request,
            400..500 if self.says(&QUOTA) => Cause::Quota,
            401 | 403 => Cause::Key,
            400 if self.says(&["valid api key", "incorrect api key", "api key not valid"]) => Cause::Key,
            404 => Cause::Model,
            400 if self.says(&NO_MODEL) => Cause::Model,
            408 | 409 | 429 | 500 | 502.. => Cause::Busy,
            _ => Cause::Request,
        }
    }

    pub fn is_overflow(&self) -> bool {
        self.cause() != Cause::Quota && (self.status == 413 || (self.status != 429 && self.says(&OVERFLOW)))
    }

    pub fn numbers(&self) -> impl Iterator<Item = usize> {
        let message = self.message.replace(", ", " ").replace(',', "");
        Vec::from_iter(message.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse().ok()))
            .into_iter()
    }

    /// The window that an overflow names: of the sizes in its message, the request's is the larger.
    pub fn window(&self) -> Option<usize> {
        let sizes = Vec::from_iter(self.numbers().filter(|size| *size >= 1000));
        let named = match self.says(&["context length is", "context limit"]) {
            true if self.says(&[" + "]) => sizes.last(),
            true => sizes.iter().find(|size| self.says(&[&format!("length is {size}")])).or(sizes.first()),
            false => sizes.iter().take(2).min(),
        };
        self.n_ctx.map(|size| size as usize).or(named.copied())
    }
}

/// Gemini and Groq write "retry in 58.8s" or "try again in 13m45.6s".
fn delay_in(words: &str) -> Option<Duration> {
    let rest = ["retry in ", "try again in "].iter().find_map(|lead| words.split_once(lead))?.1;
    let parts = rest.split(' ').take_while(|part| part.starts_with(|c: char| c.is_ascii_digit()));
    let delay: jiff::SignedDuration = parts.collect::<String>().trim_end_matches(['.', ',']).parse().ok()?;
    delay.try_into().ok()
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

    #[test]
    fn a_cause_is_told_whatever_its_status() {
        for (status, body, cause, wait) in [
            (400, r#"[{"error":{"message":"Please pass a valid API key"}}]"#, Cause::Key, None),
            (400, r#"{"error":"Incorrect API key provided"}"#, Cause::Key, None),
            (400, r#"{"error":{"message":"Your credit balance is too low"}}"#, Cause::Quota, None),
            (429, r#"{"error":{"message":"You exceeded your quota","code":"insufficient_quota"}}"#, Cause::Quota, None),
            (
                429,
                r#"{"error":{"message":"You exceeded your current quota. Please retry in 58.5s."}}"#,
                Cause::Busy,
                Some(58),
            ),
            (
                429,
                r#"{"error":{"message":"Limit on tokens per day. Please try again in 6m 11.52s. More"}}"#,
                Cause::Quota,
                Some(371),
            ),
            (400, r#"{"error":{"message":"x/y is not a valid model ID"}}"#, Cause::Model, None),
            (
                400,
                r#"{"error":{"message":"Provider error","metadata":{"raw":"{\"error\":\"unknown model\"}"}}}"#,
                Cause::Model,
                None,
            ),
        ] {
            let refusal = Refusal::new(status, body, None);
            assert_eq!((refusal.cause(), refusal.retry_after.map(|wait| wait.as_secs())), (cause, wait), "{body}");
        }
    }
}
