//! A model on a server, whatever the protocol: when a failed request is tried again, and what the user is told.

use std::time::Duration;

use prentice_core::model::ModelError;
use prentice_core::protocol::Events;
use reqwest::header::CONTENT_TYPE;
use serde_json::Value;

use crate::http::root_cause;
use crate::providers::{Endpoint, Server};
use crate::refusal::Refusal;

const RETRIES: u32 = 4;
/// A server that refuses connections is rarely back within seconds.
const CONNECT_RETRIES: u32 = 2;
const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub(crate) struct Remote {
    pub name: String,
    provider: String,
    pub model: String,
    pub endpoint: Endpoint,
    pub server: Server,
}

pub enum Setback {
    Unreachable(reqwest::Error),
    Refused(Refusal),
}

impl Remote {
    pub fn new(provider: &str, model: &str, endpoint: Endpoint) -> Result<Self, ModelError> {
        let (name, server) = (format!("{provider}/{model}"), endpoint.connect(provider)?);
        Ok(Self { name, provider: provider.into(), model: model.into(), endpoint, server })
    }

    pub fn post(&self, path: &str, body: &Value) -> reqwest::RequestBuilder {
        let post = self.server.request(reqwest::Method::POST, format!("{}/{path}", self.server.base));
        post.header(CONTENT_TYPE, "application/json").body(body.to_string())
    }

    /// Waits until another try is due, or fails if none is.
    pub async fn back_off(&self, setback: &Setback, retries: u32, events: &Events) -> Result<(), ModelError> {
        let backoff = Duration::from_millis((250 << retries) + fastrand::u64(..100));
        let wait = match setback {
            Setback::Unreachable(error) => {
                (retries < if error.is_connect() { CONNECT_RETRIES } else { RETRIES }).then_some(backoff)
            }
            Setback::Refused(refusal) => {
                (refusal.is_transient() && retries < RETRIES).then_some(refusal.retry_after.unwrap_or(backoff * 2))
            }
        };
        let (what, advice) = self.explain(setback);
        let wait =
            wait.filter(|wait| *wait <= LONGEST_WAIT).ok_or_else(|| ModelError::Failed(format!("{what} {advice}")))?;
        events.notice(format!("{what} Trying again in {:.1} s.", wait.as_secs_f32()));
        tokio::time::sleep(wait).await;
        Ok(())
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
