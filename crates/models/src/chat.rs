//! The Chat Completions protocol: one request, its retries, and its stream.

use std::sync::Mutex;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use prentice_core::dialect::{Dialect, Prose, shell};
use prentice_core::lock;
use prentice_core::model::{Cut, Model, ModelError, Profile, Reply, Request};
use prentice_core::protocol::{Event, Events};
use reqwest::header::CONTENT_TYPE;
use serde_json::Value;
use tokio::sync::OnceCell;

use crate::assemble::Assembly;
use crate::encode::{self, Form};
use crate::http::root_cause;
use crate::providers::{Endpoint, Server};
use crate::refusal::{Refusal, retry_after};

const RETRIES: u32 = 4;
/// A server that refuses connections is rarely back within seconds.
const CONNECT_RETRIES: u32 = 2;
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// Silence in the middle of a reply.
const LONGEST_SILENCE: Duration = Duration::from_secs(600);
const MOST_BYTES: usize = 64 << 20;

pub struct Chat {
    name: String,
    provider: String,
    model: String,
    endpoint: Endpoint,
    server: Server,
    probed: OnceCell<(usize, Mutex<Form>)>,
}

enum Setback {
    Unreachable(reqwest::Error),
    Refused(Refusal),
}

impl Chat {
    pub fn new(provider: &str, model: &str, endpoint: Endpoint) -> Result<Self, ModelError> {
        let (name, server) = (format!("{provider}/{model}"), endpoint.connect(provider)?);
        Ok(Self { name, provider: provider.into(), model: model.into(), endpoint, server, probed: OnceCell::new() })
    }

    async fn probed(&self) -> &(usize, Mutex<Form>) {
        let probe = || async {
            let (window, dialect) = self.server.probe(&self.endpoint, &self.model).await;
            (window, Mutex::new(Form { dialect, images: true, stream_options: true, reasoning: true }))
        };
        self.probed.get_or_init(probe).await
    }

    async fn attempt(&self, request: &Request<'_>, form: Form, events: &Events) -> Result<Reply, Setback> {
        let post = self.server.request(reqwest::Method::POST, format!("{}/chat/completions", self.server.base));
        let post =
            post.header(CONTENT_TYPE, "application/json").body(encode::body(&self.model, request, form).to_string());
        let response = post.send().await.map_err(Setback::Unreachable)?;
        let (status, wait) = (response.status(), retry_after(response.headers()));
        let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default();
        let (mut assembly, mut prose) = (Assembly::default(), Prose::new(form.dialect, events));
        let closed = if status.is_success() && !kind.contains("json") && !kind.contains("html") {
            stream(response, &mut assembly, &mut prose, events).await?
        } else {
            let body = response.text().await.map_err(Setback::Unreachable)?;
            let whole = serde_json::from_str::<Value>(&body)
                .ok()
                .filter(|json| status.is_success() && json["choices"].is_array());
            assembly.take(&whole.ok_or_else(|| Setback::Refused(Refusal::new(status.as_u16(), &body, wait)))?);
            true
        };
        if assembly.finish.as_deref() == Some("content_filter") {
            return Err(Setback::Refused(Refusal::new(200, "Its content filter stopped the reply.", None)));
        }
        let mut reply = assembly.finish(closed);
        if reply.cut == Some(Cut::Connection) {
            // The loop asks again at once.
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        form.dialect.read(&mut reply, request);
        prose.finish(&reply.text);
        Ok(reply)
    }

    /// What happened, and what to do about it.
    fn explain(&self, setback: &Setback) -> (String, String) {
        let Self { provider, model, .. } = self;
        let refusal = match setback {
            Setback::Refused(refusal) => refusal,
            Setback::Unreachable(error) => {
                let what = format!("Cannot reach {provider} at {}: {}.", self.server.base, root_cause(error));
                return (what, "Check that the server is running and that base_url is right.".into());
            }
        };
        let said =
            self.server.key.as_ref().map_or(refusal.message.clone(), |key| refusal.message.replace(key, "[key]"));
        let advice = match (refusal.status, &self.endpoint.api_key_env, &self.server.key) {
            (401 | 403, Some(variable), Some(_)) => {
                format!("Check the key in {variable}, or run `prentice setup` to replace it.")
            }
            (401 | 403, Some(variable), None) => format!("Put its key in {variable}, which is not set."),
            (401 | 403, None, _) => format!("Run `prentice setup`, or set api_key_env under [providers.{provider}]."),
            (404, ..) => {
                format!("Check the model's name, `{model}`, and that base_url ends as the API does, often in /v1.")
            }
            (402 | 429, ..) => match refusal.retry_after {
                Some(wait) => format!("It asks for a wait of {} s; go on then with --continue.", wait.as_secs()),
                None => "Check your quota, then go on with --continue.".into(),
            },
            _ => "`prentice doctor` checks the settings.".into(),
        };
        (format!("{provider} answered {}: {}.", refusal.status, said.trim_end_matches('.')), advice)
    }
}

/// Reads a stream to its end, which frees the connection for the next request. Says if it was closed properly.
async fn stream(
    response: reqwest::Response,
    assembly: &mut Assembly,
    prose: &mut Prose<'_>,
    events: &Events,
) -> Result<bool, Setback> {
    let mut received = 0;
    let bounded = response.bytes_stream().take_while(move |bytes| {
        received += bytes.as_ref().map_or(0, |bytes| bytes.len());
        std::future::ready(received <= MOST_BYTES)
    });
    let mut parts = std::pin::pin!(sse_stream::SseByteStream::new(bounded));
    let (mut closed, mut patience) = (false, Duration::MAX);
    while let Ok(Some(Ok(part))) = tokio::time::timeout(patience, parts.next()).await {
        let data = part.data.unwrap_or_default();
        if data.trim() == "[DONE]" {
            (closed, patience) = (true, Duration::from_millis(100));
        } else if !data.trim().is_empty() && !closed {
            // A chunk that cannot be read is a hole in the reply.
            let Ok(chunk) = serde_json::from_str::<Value>(&data) else { return Ok(false) };
            if !chunk["error"].is_null() {
                return Err(Setback::Refused(Refusal::in_stream(&chunk)));
            }
            let reasoned = assembly.reply.reasoning.len();
            assembly.take(&chunk);
            if let Some(text) = assembly.reply.reasoning.get(reasoned..).filter(|text| !text.is_empty()) {
                events.send(Event::Reasoning { text: text.into() });
            }
            prose.update(&assembly.reply.text);
            patience = LONGEST_SILENCE;
        }
    }
    Ok(closed)
}

#[async_trait]
impl Model for Chat {
    fn name(&self) -> &str {
        &self.name
    }

    async fn prepare(&self, _: &Events) -> Result<Profile, ModelError> {
        let (window, form) = self.probed().await;
        Ok(Profile { window: *window, small: lock(form).dialect == Dialect::Shell })
    }

    async fn respond(&self, request: &Request<'_>, events: &Events) -> Result<Reply, ModelError> {
        let (shared, mut retries) = (&self.probed().await.1, 0);
        if lock(shared).dialect == Dialect::Shell {
            shell::check_patience(request)?;
        }
        loop {
            let form = *lock(shared);
            let setback = match self.attempt(request, form, events).await {
                Ok(reply) => return Ok(reply),
                Err(setback) => setback,
            };
            let backoff = Duration::from_millis((250 << retries) + fastrand::u64(..100));
            let wait = match &setback {
                Setback::Unreachable(error) => {
                    (retries < if error.is_connect() { CONNECT_RETRIES } else { RETRIES }).then_some(backoff)
                }
                Setback::Refused(refusal) if refusal.is_overflow() => {
                    return Err(ModelError::Overflow { window: refusal.window() });
                }
                Setback::Refused(refusal) => {
                    let differs = |(plainer, _): &(Form, _)| {
                        encode::body("", request, *plainer) != encode::body("", request, form)
                    };
                    if let Some((plainer, notice)) = refusal.plainer(form).filter(differs) {
                        *lock(shared) = plainer;
                        notice.into_iter().for_each(|notice| events.notice(notice));
                        continue;
                    }
                    (refusal.is_transient() && retries < RETRIES).then_some(refusal.retry_after.unwrap_or(backoff * 2))
                }
            };
            let (what, advice) = self.explain(&setback);
            let wait = wait
                .filter(|wait| *wait <= LONGEST_WAIT)
                .ok_or_else(|| ModelError::Failed(format!("{what} {advice}")))?;
            events.notice(format!("{what} Trying again in {:.1} s.", wait.as_secs_f32()));
            tokio::time::sleep(wait).await;
            events.send(Event::Waiting);
            retries += 1;
        }
    }
}
