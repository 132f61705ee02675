//! Finding a model, trying it, and saving the choice.

use futures_util::future::join_all;
use prentice_core::model::{Message, Profile, Request};
use prentice_core::protocol::Events;
use prentice_models::{Endpoint, known, served_models};

use crate::models::Choice;
use crate::settings::Settings;
use crate::{Agent, Result};

/// A model that can be used with nothing more to type.
pub struct Offer {
    pub model: String,
    pub source: String,
}

/// A model, with what its provider needs.
#[derive(Default)]
pub struct Pick {
    pub model: String,
    pub base_url: Option<String>,
    pub key: Option<String>,
}

/// Hosted providers, each with its usual model.
pub fn hosted() -> Vec<(&'static str, &'static str)> {
    known().iter().filter_map(|provider| Some((provider.name.as_str(), provider.model.as_deref()?))).collect()
}

/// The models that the server at `base_url` lists.
pub async fn models_at(base_url: &str, key: Option<String>) -> Vec<String> {
    served_models("server", &Endpoint { base_url: Some(base_url.into()), api_key: key, ..Endpoint::default() })
        .await
        .unwrap_or_default()
}

/// Those with a key at hand, then those of servers on their usual local ports.
pub(crate) async fn offers(settings: &Settings) -> Vec<Offer> {
    let look = |provider: &'static prentice_models::Known| async move {
        let endpoint = settings.endpoint(&provider.name).unwrap_or_default();
        let (models, source) = match &provider.model {
            Some(model) => (endpoint.key().map(|_| vec![model.clone()]), "a key is set".into()),
            None => (
                served_models(&provider.name, &endpoint).await,
                format!("running at {}", endpoint.base_url.unwrap_or_default()),
            ),
        };
        let chat = models.into_iter().flatten().filter(|model| !model.contains("embed"));
        chat.map(|model| Offer { model: format!("{}/{model}", provider.name), source: source.clone() })
            .collect::<Vec<_>>()
    };
    join_all(known().iter().map(look)).await.into_iter().flatten().collect()
}

impl Agent {
    pub async fn offers(&self) -> Result<Vec<Offer>> {
        Ok(offers(&self.settings()?).await)
    }

    /// Has a served model answer once, and books that in the ledger.
    pub(crate) async fn try_model(&self, settings: &Settings, name: &str) -> Result<Profile> {
        let (model, quiet) = (settings.model(name)?, Events::channel().0);
        let profile = model.prepare(&quiet).await?;
        let request =
            Request { system: "Answer in one word.", orders: "", tools: &[], messages: vec![Message::user("Say OK.")] };
        let usage = model.respond(&request, &quiet).await?.usage;
        // `doctor` reports a store that fails on a line of its own.
        let _ = self.store().map(|store| store.spend(None, "check", name, usage));
        Ok(profile)
    }

    /// Saves how search is to work by meaning, and starts on the download and the embedding in the background.
    pub fn choose_embeddings(&self, name: &str) -> Result<()> {
        let (path, search) = (self.places.settings(), crate::settings::Search { embeddings: Some(name.into()) });
        Settings { search, ..Settings::load(&path)?.0 }.embedder()?;
        Settings::edit(&path, &[(vec!["search", "embeddings"], name)])?;
        self.embed_later()
    }

    /// Saves `pick` if it works, and says where.
    pub async fn choose(&self, pick: &Pick) -> Result<std::path::PathBuf> {
        let path = self.places.settings();
        let (mut settings, provider) = (Settings::load(&path)?.0, pick.model.split('/').next().unwrap_or_default());
        let mut values = vec![(vec!["model"], pick.model.as_str())];
        if pick.base_url.is_some() || pick.key.is_some() {
            let endpoint = settings.providers.entry(provider.into()).or_default();
            for (key, value, field) in
                [("base_url", &pick.base_url, &mut endpoint.base_url), ("api_key", &pick.key, &mut endpoint.api_key)]
            {
                values.extend(value.as_deref().map(|value| (vec!["providers", provider, key], value)));
                *field = value.clone().or(field.take());
            }
        }
        match settings.choose(&pick.model)? {
            Choice::Builtin(choice) => self.events.notice(format!(
                "The built-in model is {}.",
                prentice_local::status(choice).map_err(crate::Error::Failed)?
            )),
            Choice::Served { .. } => drop(self.try_model(&settings, &pick.model).await?),
        }
        Settings::edit(&path, &values)?;
        Ok(path)
    }
}
