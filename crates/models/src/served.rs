//! A chat model on a server: one request, its repairs and retries, and its stream.

use std::path::PathBuf;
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

use crate::form::Form;
use crate::refusal::{Cause, Refusal, retry_after};
use crate::remote::Setback;
use crate::wire::{Assembly, Target};
use crate::{Facts, Protocol, Quirk, Remote};

/// Silence in the middle of a reply.
const LONGEST_SILENCE: Duration = Duration::from_secs(600);
const MOST_BYTES: usize = 64 << 20;
/// When a server does not tell. An overflow corrects it.
const ASSUMED_WINDOW: usize = 128_000;
/// The tokens of a reply, where a request must say: for a model that is known to write so many, and for any other.
const CAPS: (usize, usize) = (32_000, 8192);
const MOST_REPAIRS: usize = 8;

pub struct Served {
    remote: Remote,
    cache: PathBuf,
    probed: OnceCell<(Facts, Mutex<Form>)>,
}

impl Served {
    /// `cache` is a folder for what hosted providers say of their models.
    pub fn new(remote: Remote, cache: PathBuf) -> Self {
        Self { remote, cache, probed: OnceCell::new() }
    }

    async fn probed(&self) -> &(Facts, Mutex<Form>) {
        let probe = || async {
            let Remote { endpoint, model, protocol, facts: given, .. } = &self.remote;
            let ((facts, dialect), mut quirks) = (self.remote.probe(&self.cache).await, endpoint.quirks.clone());
            // Claude caches only what is marked, behind any gateway.
            let marked = endpoint.vendor.map_or(&[][..], |known| &known.marks);
            if model.contains("claude") || marked.iter().any(|start| model.starts_with(start)) {
                quirks.insert(Quirk::CacheMarks);
            }
            let usual = facts.max_output.map_or(CAPS.1, |most| most.min(CAPS.0));
            let usual = usual.min(facts.context_window.unwrap_or(ASSUMED_WINDOW) / 4);
            let needs_cap = *protocol == Protocol::Anthropic || quirks.contains(&Quirk::OutputCap);
            let form = Form { dialect, quirks, cap: given.max_output.or(needs_cap.then_some(usual)), unsealed: 0 };
            (facts, Mutex::new(form))
        };
        self.probed.get_or_init(probe).await
    }

    async fn attempt(
        &self,
        body: String,
        dialect: Dialect,
        request: &Request<'_>,
        events: &Events,
    ) -> Result<Reply, Setback> {
        let protocol = self.remote.protocol;
        let response = self.remote.post(protocol.path(), body).send().await.map_err(Setback::Unreachable)?;
        let (status, wait) = (response.status(), retry_after(response.headers()));
        let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok()).unwrap_or_default();
        let (mut assembly, mut prose) = (protocol.assembly(), Prose::new(dialect, events));
        if status.is_success() && !kind.contains("json") && !kind.contains("html") {
            stream(response, &mut assembly, &mut prose, events).await?;
        } else {
            let body = response.text().await.map_err(Setback::Unreachable)?;
            let whole = serde_json::from_str::<Value>(&body).ok().filter(|_| status.is_success());
            if !whole.is_some_and(|whole| assembly.take_whole(&whole)) {
                return Err(Setback::Refused(Refusal::new(status.as_u16(), &body, wait)));
            }
        }
        let mut reply = assembly.finish();
        if reply.cut == Some(Cut::Connection) {
            // The loop asks again at once.
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        let before = (reply.text.len(), reply.calls.len());
        dialect.read(&mut reply, request);
        reply.original.take_if(|_| before != (reply.text.len(), reply.calls.len()));
        prose.finish(&reply.text);
        Ok(Reply { model: self.remote.name.clone(), ..reply })
    }
}

/// Reads a stream to its end, which frees the connection for the next request.
async fn stream(
    response: reqwest::Response,
    assembly: &mut Assembly,
    prose: &mut Prose<'_>,
    events: &Events,
) -> Result<(), Setback> {
    let mut received = 0;
    let bounded = response.bytes_stream().take_while(move |bytes| {
        received += bytes.as_ref().map_or(0, |bytes| bytes.len());
        std::future::ready(received <= MOST_BYTES)
    });
    let (mut parts, mut patience) = (std::pin::pin!(sse_stream::SseByteStream::new(bounded)), Duration::MAX);
    while let Ok(Some(Ok(part))) = tokio::time::timeout(patience, parts.next()).await {
        let (data, reasoned) = (part.data.unwrap_or_default(), assembly.reply().reasoning.len());
        match Some(data.trim()).filter(|data| !data.is_empty()).map(|data| assembly.take(data, part.event.as_deref())) {
            None | Some(Ok(true)) => {}
            Some(Ok(false)) => break,
            // What was written is paid for, so it goes back as a reply that broke off.
            Some(Err(refusal)) if assembly.has_begun() && refusal.cause() == Cause::Busy => {
                events.notice(format!("The server stopped its reply: {}", refusal.message));
                assembly.abort();
                break;
            }
            Some(Err(refusal)) => return Err(Setback::Refused(refusal)),
        }
        if let Some(text) = assembly.reply().reasoning.get(reasoned..).filter(|text| !text.is_empty()) {
            events.send(Event::Reasoning { text: text.into() });
        }
        prose.update(&assembly.reply().text);
        patience = match (assembly.is_closed(), assembly.has_begun()) {
            (true, _) => Duration::from_millis(100),
            (_, true) => LONGEST_SILENCE,
            // Some protocols greet before the prompt is read.
            _ => Duration::MAX,
        };
    }
    Ok(())
}

#[async_trait]
impl Model for Served {
    fn name(&self) -> &str {
        &self.remote.name
    }

    async fn prepare(&self, _: &Events) -> Result<Profile, ModelError> {
        let (facts, form) = self.probed().await;
        let window = facts.context_window.unwrap_or(ASSUMED_WINDOW);
        Ok(Profile { window, small: lock(form).dialect == Dialect::Shell, price: facts.price })
    }

    async fn respond(&self, request: &Request<'_>, events: &Events) -> Result<Reply, ModelError> {
        let ((facts, shared), Remote { name, model, protocol, .. }) = (self.probed().await, &self.remote);
        let encode = |form: &Form| protocol.body(&Target { name, model, facts, form }, request).to_string();
        let (mut form, mut refused, mut retries) = (lock(shared).clone(), Vec::new(), 0);
        if form.dialect == Dialect::Shell {
            shell::check_patience(request)?;
        }
        loop {
            let setback = match self.attempt(encode(&form), form.dialect, request, events).await {
                Ok(reply) => {
                    // Only a repair that worked is kept.
                    let old = std::mem::replace(&mut *lock(shared), form.clone());
                    form.news(&old).into_iter().for_each(|news| events.notice(news));
                    return Ok(reply);
                }
                Err(setback) => setback,
            };
            if let Setback::Refused(refusal) = &setback {
                let window = refusal.window().filter(|_| refusal.is_overflow()).or(facts.context_window);
                let has_room = window.is_none_or(|window| request.tokens() < window * 3 / 4);
                let is_mendable = matches!(refusal.status, 400 | 404 | 422 | 500) && refused.len() < MOST_REPAIRS;
                refused.push(blake3::hash(encode(&form).as_bytes()));
                let is_new = |form: &Form| is_mendable && !refused.contains(&blake3::hash(encode(form).as_bytes()));
                if let Some(mended) = form.mended(refusal, request, has_room).into_iter().find(is_new) {
                    form = mended;
                    continue;
                } else if refusal.is_overflow() {
                    return Err(ModelError::Overflow { window: refusal.window() });
                }
            }
            self.remote.back_off(&setback, retries, events).await?;
            events.send(Event::Waiting);
            retries += 1;
        }
    }
}
