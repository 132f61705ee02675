//! `prentice setup`.

use std::io::IsTerminal;
use std::process::ExitCode;

use anyhow::Result;
use dialoguer::theme::ColorfulTheme;
use dialoguer::{Input, Password, Select};
use prentice_agent::Agent;
use prentice_agent::setup::{Pick, hosted, models_at};

use crate::print::{complain, inert, print, print_json, tell};
use crate::reports::list;
use crate::watcher::Watcher;

/// Without a terminal to ask in, takes the first model at hand.
pub async fn setup(
    agent: &Agent,
    model: Option<String>,
    base_url: Option<String>,
    embeddings: Option<String>,
    watcher: Watcher,
    json: bool,
) -> Result<ExitCode> {
    if let Some(name) = &embeddings {
        agent.choose_embeddings(name)?;
        if model.is_none() {
            return list(&[name], json, "", |name| format!("Saved embeddings = \"{}\".", inert(name)));
        }
    }
    let asks = model.is_none() && !json && std::io::stdin().is_terminal() && std::io::stderr().is_terminal();
    let (pick, path) = loop {
        let pick = match &model {
            Some(model) => Pick { model: model.clone(), base_url: base_url.clone(), key: None },
            None if asks => ask(agent, &watcher).await?,
            None => Pick {
                model: agent.offers().await?.into_iter().next().map_or("builtin".into(), |offer| offer.model),
                ..Pick::default()
            },
        };
        tell(&format!("Trying {}…", inert(&pick.model)));
        match agent.choose(&pick).await {
            Err(error) if asks => complain(&error.to_string()),
            saved => break (pick, saved?),
        }
    };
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
    match json {
        true => print_json(&serde_json::json!({ "model": pick.model, "settings": path })),
        false => print(&format!(
            "Saved {} in {}.\nNow try:  prentice run \"What is in this folder?\"",
            inert(&pick.model),
            path.display()
        )),
    }
    Ok(ExitCode::SUCCESS)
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
            let key = key("API key (kept in config.toml, which only you can read)")?;
            Pick { model: format!("{provider}/{}", input("Model", model)?), base_url: None, key }
        }
        Some(1) => {
            let (base_url, key) = (input("Address", "http://127.0.0.1:8080/v1")?, key("API key, if it needs one")?);
            let model = match &models_at(&base_url, key.clone()).await[..] {
                [] => input("Model", "default")?,
                [only] => only.clone(),
                models => models[select("Model", models)?].clone(),
            };
            Pick { model: format!("server/{model}"), base_url: Some(base_url), key }
        }
        Some(_) => Pick { model: "builtin".into(), ..Pick::default() },
    })
}
