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
use crate::providers::Endpoint;
use crate::refusal::{Refusal, retry_after};
use crate::remote::{Remote, Setback};

/// Silence in the middle of a reply.
const LONGEST_SILENCE: Duration = Duration::from_secs(600);
const MOST_BYTES: usize = 64 << 20;

pub struct Chat {
    remote: Remote,
    probed: OnceCell<(usize, Mutex<Form>)>,
}

impl Chat {
    pub fn new(provider: &str, model: &str, endpoint: Endpoint) -> Result<Self, ModelError> {
        Ok(Self { remote: Remote::new(provider, model, endpoint)?, probed: OnceCell::new() })
    }

    async fn probed(&self) -> &(usize, Mutex<Form>) {
        let probe = || async {
            let (window, dialect) = self.remote.server.probe(&self.remote.endpoint, &self.remote.model).await;
            (window, Mutex::new(Form { dialect, images: true, stream_options: true, reasoning: true }))
        };
        self.probed.get_or_init(probe).await
    }

    async fn attempt(&self, request: &Request<'_>, form: Form, events: &Events) -> Result<Reply, Setback> {
        let post = self.remote.post("chat/completions", &encode::body(&self.remote.model, request, form));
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
        &self.remote.name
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
            if let Setback::Refused(refusal) = &setback {
                if refusal.is_overflow() {
                    return Err(ModelError::Overflow { window: refusal.window() });
                }
                let differs =
                    |(plainer, _): &(Form, _)| encode::body("", request, *plainer) != encode::body("", request, form);
                if let Some((plainer, notice)) = refusal.plainer(form).filter(differs) {
                    *lock(shared) = plainer;
                    notice.into_iter().for_each(|notice| events.notice(notice));
                    continue;
                }
            }
            self.remote.back_off(&setback, retries, events).await?;
            events.send(Event::Waiting);
            retries += 1;
        }
    }
}
