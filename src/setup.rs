//! `prentice setup` and `prentice models`.

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::Result;
use console::style;
use dialoguer::theme::ColorfulTheme;
use dialoguer::{Input, Password, Select};
use prentice_agent::Agent;
use prentice_agent::setup::{Pick, hosted, models_at};
use prentice_core::text::{money, short};

use crate::print::{complain, faint, hang, inert, tell};
use crate::reports::{list, one};
use crate::watcher::Watcher;

/// Without a terminal to ask in, takes the first model at hand.
pub async fn setup(
    agent: &Agent,
    given: Option<Pick>,
    embeddings: Option<String>,
    watcher: Watcher,
    json: bool,
) -> Result<ExitCode> {
    if let Some(name) = &embeddings {
        agent.choose_embeddings(name)?;
        if given.is_none() {
            return list(&[name], json, "", |name| format!("Saved embeddings = \"{}\".", inert(name)));
        }
    }
    let asks = given.is_none() && !json && std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
    let (pick, path) = pick(agent, given, asks, &watcher).await?;
    drop(watcher);
    if asks {
        let choices = [
            ("builtin", "Yes, in English: 92 MB, downloaded in the background"),
            ("multilingual", "Yes, in 50 languages: 480 MB"),
            ("off", "No, by words alone"),
        ];
        agent.choose_embeddings(
            choices[select("Search memory by meaning too?", &choices.map(|choice| choice.1.into()))?].0,
        )?;
    }
    let saved = format!("Saved {} in {}.\nNow run `prentice`.", pick.model, path.display());
    one(&serde_json::json!({ "model": pick.model, "settings": path }), json, &saved)
}

/// The model that was saved, and where. With `asks`, the user chooses until one works.
pub async fn pick(
    agent: &Agent,
    given: Option<Pick>,
    asks: bool,
    watcher: &Watcher,
) -> Result<(Pick, std::path::PathBuf)> {
    loop {
        let pick = match &given {
            Some(given) => given.clone(),
            None if asks => ask(agent, watcher).await?,
            None => Pick {
                model: agent.offers().await?.into_iter().next().map_or("builtin".into(), |offer| offer.model),
                ..Pick::default()
            },
        };
        tell(&format!("Trying {}…", inert(&pick.model)));
        match agent.choose(&pick).await {
            Err(error) if asks => complain(&error.to_string()),
            saved => return Ok((pick, saved?)),
        }
    }
}

pub async fn models(agent: &Agent, provider: Option<String>, json: bool) -> Result<ExitCode> {
    let Some(provider) = provider else {
        return list(&agent.providers()?, json, "", |provider| {
            let (key, address) =
                (provider.key.as_deref().unwrap_or("api_key"), provider.base_url.as_deref().unwrap_or_default());
            let (mark, state) = match provider.model.as_deref() {
                Some(model) if provider.has_key => ("✓", format!("{key} is set; {model} by default")),
                Some(_) => (" ", format!("needs {key}")),
                None => (" ", address.into()),
            };
            hang(&format!("{} {:<12}", style(mark).green(), inert(&provider.name)), &state)
        });
    };
    let models = agent.models(&provider).await?;
    let width = models.iter().map(|listed| listed.model.len()).max().unwrap_or(0);
    list(&models, json, "It lists no models.", |listed| {
        let window = listed.context_window.map(|window| format!("{:>6} tokens", short(window as u64)));
        let price = listed.price.map(|price| match price.input + price.output {
            0.0 => "free".into(),
            _ => format!("{} in, {} out, a million", money(price.input), money(price.output)),
        });
        let facts = format!("{:13}  {}", window.unwrap_or_default(), price.unwrap_or_default());
        format!("{:width$}  {}", inert(&listed.model), faint(facts.trim_end())).trim_end().into()
    })
}

fn select(prompt: &str, items: &[String]) -> dialoguer::Result<usize> {
    let items = items.iter().map(|item| inert(item));
    Select::with_theme(&ColorfulTheme::default()).with_prompt(prompt).items(items).default(0).max_length(12).interact()
}

async fn ask(agent: &Agent, watcher: &Watcher) -> Result<Pick> {
    let theme = ColorfulTheme::default();
    let input = |prompt: &str, default: &str| {
        Input::<String>::with_theme(&theme).with_prompt(prompt).default(default.into()).interact_text()
    };
    let key = |prompt: &str| {
        Password::with_theme(&theme)
            .with_prompt(prompt)
            .allow_empty_password(true)
            .interact()
            .map(|key| Some(key).filter(|key| !key.is_empty()))
    };
    let offers = agent.offers().await?;
    watcher.catch_up();
    let others = [
        "A hosted provider, with an API key",
        "Another server, by its address",
        "The built-in model: no key, small and slow, about 3 GB to download",
    ];
    let items: Vec<_> = offers
        .iter()
        .map(|offer| format!("{} ({})", offer.model, offer.source))
        .chain(others.map(Into::into))
        .collect();
    let chosen = select("Which model?", &items)?;
    Ok(match chosen.checked_sub(offers.len()) {
        None => Pick { model: offers[chosen].model.clone(), ..Pick::default() },
        Some(0) => {
            let (provider, model) =
                hosted()[select("Provider", &hosted().iter().map(|(name, _)| (*name).into()).collect::<Vec<_>>())?];
            let key = key("API key (kept as a secret)")?;
            let lacks_address =
                agent.providers()?.iter().any(|found| found.name == provider && found.base_url.is_none());
            let base_url = lacks_address.then(|| input("Address", "https://RESOURCE.openai.azure.com")).transpose()?;
            Pick { model: format!("{provider}/{}", input("Model", model)?), base_url, key, ..Pick::default() }
        }
        Some(1) => {
            let (base_url, key) = (input("Address", "http://127.0.0.1:8080/v1")?, key("API key, if it needs one")?);
            let model = match &models_at(&base_url, key.clone()).await[..] {
                [] => input("Model", "default")?,
                [only] => only.clone(),
                models => models[select("Model", models)?].clone(),
            };
            Pick { model: format!("server/{model}"), base_url: Some(base_url), key, ..Pick::default() }
        }
        Some(_) => Pick { model: "builtin".into(), ..Pick::default() },
    })
}
