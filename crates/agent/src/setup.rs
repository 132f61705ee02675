//! Finding a model, trying it, and saving the choice.

use futures_util::future::join_all;
use prentice_core::model::{Price, Profile, Request};
use prentice_core::protocol::Events;
use prentice_models::{Endpoint, Facts, Protocol, Remote, known, served_models};
use serde::Serialize;

use crate::models::{Choice, Roster};
use crate::secrets::{Place, check_name, key_name};
use crate::settings::Settings;
use crate::{Agent, Error, Result};

#[derive(Serialize)]
pub struct Provider {
    pub name: String,
    pub protocol: Protocol,
    pub base_url: Option<String>,
    /// The variable or the secret that holds its key.
    pub key: Option<String>,
    pub has_key: bool,
    pub is_local: bool,
    /// The one that is used when none is named.
    pub model: Option<String>,
}

#[derive(Serialize)]
pub struct Listed {
    pub model: String,
    pub context_window: Option<usize>,
    pub price: Option<Price>,
}

/// A model that can be used with nothing more to type.
pub struct Offer {
    pub model: String,
    pub source: String,
}

/// A model, with what its provider needs.
#[derive(Default, Clone)]
pub struct Pick {
    pub model: String,
    pub base_url: Option<String>,
    pub protocol: Option<String>,
    /// The variable or the secret that holds the key.
    pub key_env: Option<String>,
    pub key: Option<String>,
}

/// Hosted providers, each with its usual model.
pub fn hosted() -> Vec<(&'static str, &'static str)> {
    known().iter().filter_map(|provider| Some((provider.name.as_str(), provider.model.as_deref()?))).collect()
}

/// The models that the server at `base_url` lists.
pub async fn models_at(base_url: &str, key: Option<String>) -> Vec<String> {
    let endpoint = Endpoint { base_url: Some(base_url.into()), api_key: key, ..Endpoint::default() };
    names_at("server", endpoint).await.unwrap_or_default()
}

async fn names_at(provider: &str, endpoint: Endpoint) -> Option<Vec<String>> {
    let listed = served_models(Remote::new(provider, "", endpoint, Facts::default()).ok()?).await.ok()?;
    Some(listed.into_iter().map(|(name, _)| name).collect())
}

/// Those with a key at hand, then those of servers on their usual local ports.
pub(crate) async fn offers(settings: &Settings) -> Vec<Offer> {
    let look = |provider: &'static prentice_models::Known| async move {
        let endpoint = settings.endpoint(&provider.name).unwrap_or_default();
        let (models, source) = match &provider.model {
            Some(model) => (endpoint.key().and(endpoint.base_url).map(|_| vec![model.clone()]), "a key is set".into()),
            None => (
                names_at(&provider.name, endpoint.clone()).await,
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

    pub fn providers(&self) -> Result<Vec<Provider>> {
        let settings = self.settings()?;
        let provider = |name: &String| {
            let endpoint = settings.endpoint(name)?;
            let (has_key, is_local, model) =
                (endpoint.key().is_some(), endpoint.is_local(), endpoint.vendor.and_then(|known| known.model.clone()));
            let Endpoint { protocol, base_url, api_key_env: key, .. } = endpoint;
            Some(Provider {
                name: name.clone(),
                protocol: protocol.unwrap_or_default(),
                base_url,
                key,
                has_key,
                is_local,
                model,
            })
        };
        Ok(settings.provider_names().filter_map(provider).collect())
    }

    /// As the provider lists them now.
    pub async fn models(&self, provider: &str) -> Result<Vec<Listed>> {
        let settings = self.settings()?;
        let unknown = || Error::Usage(format!("There is no provider `{provider}`. `prentice models` lists them."));
        let remote = settings.remote(provider, "", settings.endpoint(provider).ok_or_else(unknown)?)?;
        let listed = |(model, told): (String, Facts)| {
            let model = format!("{provider}/{model}");
            let Facts { context_window, price, .. } = settings.models.get(&model).cloned().unwrap_or_default().or(told);
            Listed { model, context_window, price }
        };
        Ok(served_models(remote).await?.into_iter().map(listed).collect())
    }

    /// Has a served model answer once, with no fallback.
    pub(crate) async fn try_model(&self, settings: &Settings, name: &str) -> Result<Profile> {
        let (model, quiet) =
            (Roster::new(settings, &self.store()?, None).chain("check", vec![name.into()]), Events::channel().0);
        model.respond(&Request::plain("Answer in one word.", "Say OK."), &quiet).await?;
        Ok(model.prepare(&quiet).await?)
    }

    /// Saves how search is to work by meaning, and starts on the download and the embedding in the background.
    pub fn choose_embeddings(&self, name: &str) -> Result<()> {
        let path = self.places.settings();
        let mut settings = Settings::load(&path)?.0;
        settings.search.embeddings = Some(name.into());
        settings.embedder()?;
        Settings::edit(&path, &[(vec!["search", "embeddings"], name)])?;
        self.embed_later()
    }

    /// Saves `pick` if it works, and says where.
    pub async fn choose(&self, pick: &Pick) -> Result<std::path::PathBuf> {
        let path = self.places.settings();
        let (mut settings, provider) = (Settings::load(&path)?.0, pick.model.split('/').next().unwrap_or_default());
        let mut values = vec![(vec!["model"], pick.model.as_str())];
        if let Some(variable) = &pick.key_env {
            check_name(variable)?;
            settings.providers.entry(provider.into()).or_default().api_key_env = Some(variable.clone());
            values.push((vec!["providers", provider, "api_key_env"], variable));
        }
        if let Some(base_url) = &pick.base_url {
            if !pick.model.contains('/') {
                return Err(Error::Usage(format!(
                    "Put a name for the server before the model's, as in `mine/{}`.",
                    pick.model
                )));
            }
            settings.providers.entry(provider.into()).or_default().base_url = Some(base_url.clone());
            values.push((vec!["providers", provider, "base_url"], base_url));
        }
        if let Some(protocol) = &pick.protocol {
            settings.providers.entry(provider.into()).or_default().protocol =
                serde_json::from_value(protocol.as_str().into()).ok();
            values.push((vec!["providers", provider, "protocol"], protocol));
        }
        let usual = settings.endpoint(provider).and_then(|endpoint| endpoint.api_key_env);
        let variable = usual.clone().unwrap_or_else(|| key_name(provider));
        if let Some(key) = &pick.key {
            settings.providers.entry(provider.into()).or_default().api_key = Some(key.clone());
            values.extend(usual.is_none().then(|| (vec!["providers", provider, "api_key_env"], &*variable)));
        }
        match settings.choose(&pick.model)? {
            Choice::Builtin(choice) => self
                .events
                .notice(format!("The built-in model is {}.", prentice_local::status(choice).map_err(Error::Failed)?)),
            Choice::Served { .. } => drop(self.try_model(&settings, &pick.model).await?),
        }
        if let Some(key) = &pick.key {
            self.set_secret(&variable, key, Place::Keyring)?;
            if std::env::var(&variable).is_ok_and(|other| other.trim() != key.trim()) {
                self.events.notice(format!("{variable} is set in the environment too, and that value comes first."));
            }
        }
        Settings::edit(&path, &values)?;
        Ok(path)
    }
}
