//! Sites that list skills at a well-known address, in version 0.2 or 0.1 of the Agent Skills discovery draft.

use std::io::{self, Error};
use std::time::Duration;

use prentice_models::http::{client, root_cause};
use prentice_store::search::words::keywords;
use reqwest::Url;
use serde::{Deserialize, Serialize};

use super::archive::{Haul, MOST_BYTES};
use crate::{Agent, Result};

const INDEXES: [&str; 2] = [".well-known/agent-skills/index.json", ".well-known/skills/index.json"];
const FILES: [&str; 6] = [".zip", ".skill", ".tar", ".tar.gz", ".tgz", ".md"];

#[derive(Deserialize, Serialize)]
pub struct Listed {
    pub name: String,
    #[serde(default)]
    pub description: String,
    #[serde(skip_deserializing)]
    pub hub: String,
    /// 0.2 names one `SKILL.md` or archive, with its digest.
    #[serde(skip_serializing)]
    url: Option<String>,
    #[serde(skip_serializing)]
    digest: Option<String>,
    #[serde(skip_serializing, rename = "type")]
    kind: Option<String>,
    /// 0.1 lists the files of the folder that has the skill's name.
    #[serde(skip_serializing)]
    files: Option<Vec<String>>,
}

async fn get(url: &Url) -> io::Result<Vec<u8>> {
    let fetch = async {
        let mut response = client(url)
            .read_timeout(Duration::from_secs(60))
            .build()?
            .get(url.clone())
            .send()
            .await?
            .error_for_status()?;
        let mut bytes = Vec::new();
        while let Some(chunk) = response.chunk().await?.filter(|_| bytes.len() <= MOST_BYTES) {
            bytes.extend(chunk);
        }
        Ok::<_, reqwest::Error>(bytes)
    };
    let bytes = fetch.await.map_err(|error| Error::other(root_cause(&error)))?;
    if bytes.len() > MOST_BYTES {
        Err(Error::other(format!("{url} is over {} MB", MOST_BYTES >> 20)))
    } else {
        Ok(bytes)
    }
}

/// The index's own address, and its entries of the kinds that are known.
async fn index(site: &str) -> io::Result<(Url, Vec<Listed>)> {
    #[derive(Deserialize)]
    struct Index {
        skills: Vec<Listed>,
    }
    let addresses = if site.ends_with(".json") {
        vec![site.into()]
    } else {
        INDEXES.map(|path| format!("{}/{path}", site.trim_end_matches('/'))).to_vec()
    };
    let mut failure = Error::other("");
    for address in addresses {
        let url = Url::parse(&address).map_err(Error::other)?;
        match get(&url).await.and_then(|bytes| Ok(serde_json::from_slice::<Index>(&bytes)?)) {
            Ok(Index { mut skills }) => {
                skills.retain(|entry| {
                    entry.kind.as_ref().is_none_or(|kind| ["skill-md", "archive"].contains(&kind.as_str()))
                });
                return Ok((url, skills));
            }
            Err(error) => failure = Error::other(format!("it has no index of skills ({error})")),
        }
    }
    Err(failure)
}

/// An address is a hub's unless it ends as a file does.
pub async fn fetch(source: &str, only: &[String], haul: &mut Haul) -> io::Result<()> {
    let url = Url::parse(source).map_err(Error::other)?;
    if FILES.iter().any(|ending| url.path().to_lowercase().ends_with(ending)) {
        return haul.unpack("", &get(&url).await?);
    }
    let (base, entries) = index(source).await?;
    for entry in entries.into_iter().filter(|entry| only.is_empty() || only.contains(&entry.name)) {
        if let Err(error) = take(&base, &entry, haul).await {
            haul.files.0.retain(|path, _| !path.starts_with(&format!("{}/", entry.name)));
            haul.lost.push((entry.name, error.to_string()));
        }
    }
    Ok(())
}

async fn take(base: &Url, Listed { name, url, digest, files, .. }: &Listed, haul: &mut Haul) -> io::Result<()> {
    let Some(url) = url else {
        for file in files.clone().unwrap_or_else(|| vec!["SKILL.md".into()]) {
            // The path is checked before it is asked for.
            let path = format!("{name}/{file}");
            haul.add(&path, 0, io::empty())?;
            haul.add(&path, 0, &get(&base.join(&format!("./{path}")).map_err(Error::other)?).await?[..])?;
        }
        return Ok(());
    };
    let bytes = get(&base.join(url).map_err(Error::other)?).await?;
    let hash = prentice_local::sha256(&bytes[..])?;
    if digest.as_ref().map(|digest| digest.to_lowercase()) != Some(format!("sha256:{hash}")) {
        return Err(Error::other("it does not have the digest that the index gives"));
    }
    haul.unpack(&format!("{name}/"), &bytes)
}

impl Agent {
    /// The skills of these hubs, or of those in the settings, that have words of the query; those with most first.
    pub async fn search_hubs(&self, query: &str, hubs: Vec<String>) -> Result<Vec<Listed>> {
        let hubs = if hubs.is_empty() { self.settings()?.skills.hubs } else { hubs };
        if hubs.is_empty() {
            return Err(crate::Error::Usage(
                "Name a hub with --hub URL, or list some as hubs under [skills] in config.toml.".into(),
            ));
        }
        let (wanted, mut found) = (keywords(query), Vec::new());
        for hub in hubs {
            let entries =
                index(&hub).await.map_err(|error| crate::Error::Failed(format!("Cannot read {hub}: {error}.")))?.1;
            let score = |entry: Listed| {
                (
                    keywords(&format!("{} {}", entry.name, entry.description)).intersection(&wanted).count(),
                    Listed { hub: hub.clone(), ..entry },
                )
            };
            found.extend(entries.into_iter().map(score).filter(|(score, _)| *score > 0 || wanted.is_empty()));
        }
        found.sort_by_key(|(score, _)| std::cmp::Reverse(*score));
        Ok(found.into_iter().map(|(_, entry)| entry).collect())
    }
}
