//! Files from Hugging Face, kept in the cache layout that its own clients use.
//!
//! The hf-hub crate is not used: it fails on mirrors that answer a range without an ETag, hangs for
//! good on a stalled connection, and does not check what it has resumed.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::PathBuf;
use std::time::Duration;

use prentice_core::protocol::{Event, Events};
use prentice_models::http::{client, root_cause};
use reqwest::{Method, StatusCode, Url, redirect};

use crate::Result;

/// Breaks in a row, with nothing gained between them, before a download is given up.
const RETRIES: u32 = 4;
const LONGEST_SILENCE: Duration = Duration::from_secs(120);

/// The file is not to be had, as opposed to a download that broke and can be resumed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(pub String);

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn home() -> PathBuf {
    let cache =
        variable("XDG_CACHE_HOME").map_or_else(|| std::env::home_dir().unwrap_or_default().join(".cache"), Into::into);
    variable("HF_HOME").map_or_else(|| cache.join("huggingface"), Into::into)
}

pub fn cache() -> PathBuf {
    variable("HF_HUB_CACHE").map_or_else(|| home().join("hub"), Into::into)
}

fn folder(repository: &str) -> PathBuf {
    cache().join(format!("models--{}", repository.replace('/', "--")))
}

pub fn cached(repository: &str, file: &str) -> Option<PathBuf> {
    let commit = fs::read_to_string(folder(repository).join("refs/main")).ok()?;
    Some(folder(repository).join("snapshots").join(commit.trim()).join(file)).filter(|path| path.exists())
}

/// Blocks, so it runs off the runtime's thread.
pub fn get(repository: &str, file: &str, events: &Events) -> Result<PathBuf> {
    cached(repository, file)
        .map_or_else(|| tokio::runtime::Handle::current().block_on(download(repository, file, events)), Ok)
        .map_err(|error| {
            let advice = "Run again to resume, or `prentice setup` to choose another model";
            if error.is::<Refused>() {
                error
            } else {
                format!("cannot download {repository}/{file} ({}). {advice}", root_cause(&*error)).into()
            }
        })
}

fn request(method: Method, url: &Url, redirects: redirect::Policy) -> Result<reqwest::RequestBuilder> {
    let request = client(url).redirect(redirects).read_timeout(LONGEST_SILENCE).build()?.request(method, url.clone());
    Ok(match variable("HF_TOKEN").or_else(|| fs::read_to_string(home().join("token")).ok()) {
        Some(token) => request.bearer_auth(token.trim()),
        None => request,
    })
}

async fn download(repository: &str, file: &str, events: &Events) -> Result<PathBuf> {
    let endpoint = variable("HF_ENDPOINT").unwrap_or_else(|| "https://huggingface.co".into());
    let url = Url::parse(&format!("{}/{repository}/resolve/main/{file}", endpoint.trim_end_matches('/')))?;
    // The hub's own answer describes the file; the storage host that it redirects to does not.
    let within_hub = redirect::Policy::custom(|next| {
        if next.previous().len() < 5 && next.url().host() == next.previous()[0].host() {
            next.follow()
        } else {
            next.stop()
        }
    });
    let head = request(Method::HEAD, &url, within_hub)?.send().await?;
    if let status @ 401..=404 = head.status().as_u16() {
        return Err(Refused(format!("Hugging Face answered {status} for {repository}/{file}")).into());
    }
    let head = head.error_for_status()?;
    let header = |names: &[&str]| {
        let value = names.iter().find_map(|name| head.headers().get(*name)?.to_str().ok()).unwrap_or_default();
        Some(value.trim_start_matches("W/").replace(|c: char| !c.is_ascii_alphanumeric(), ""))
            .filter(|value| !value.is_empty())
    };
    let size: u64 = header(&["x-linked-size", "content-length"]).ok_or("the hub gave no size")?.parse()?;
    let tag = header(&["x-linked-etag", "etag"]).unwrap_or_else(|| format!("{size}-{file}"));
    let commit = header(&["x-repo-commit"]).unwrap_or_else(|| "main".into());
    let folder = folder(repository);
    let (blob, snapshot) = (folder.join("blobs").join(&tag), folder.join("snapshots").join(&commit));
    [folder.join("blobs"), folder.join("refs"), snapshot.clone()].iter().try_for_each(fs::create_dir_all)?;
    if !blob.exists() {
        let part = blob.with_added_extension("incomplete");
        if size > 50_000_000 {
            let verb = if part.exists() { "Resuming the download of" } else { "Downloading" };
            events.notice(format!(
                "{verb} {repository} ({:.1} GB) to {}. This happens once.",
                size as f64 / 1e9,
                cache().display()
            ));
        }
        fill(&url, &File::options().create(true).append(true).open(&part)?, size, events).await?;
        // A large file's tag is its SHA-256.
        if part.metadata()?.len() != size || (tag.len() == 64 && sha256(File::open(&part)?)? != tag) {
            fs::remove_file(part)?;
            return Err("it arrived damaged".into());
        }
        fs::rename(part, blob)?;
    }
    let _ = fs::remove_file(snapshot.join(file));
    std::os::unix::fs::symlink(format!("../../blobs/{tag}"), snapshot.join(file))?;
    fs::write(folder.join("refs/main"), commit)?;
    Ok(snapshot.join(file))
}

async fn fill(url: &Url, part: &File, size: u64, events: &Events) -> Result<()> {
    let (mut failures, mut furthest) = (0, part.metadata()?.len());
    while part.metadata()?.len() < size {
        let result = append(url, part, size, events).await;
        let have = part.metadata()?.len();
        (failures, furthest) = (if have > furthest { 0 } else { failures + 1 }, furthest.max(have));
        if failures > RETRIES {
            return result.and(Err("the connection keeps ending early".into()));
        } else if have < size {
            tokio::time::sleep(Duration::from_millis(250 << failures)).await;
        }
    }
    Ok(())
}

async fn append(url: &Url, mut part: &File, total: u64, events: &Events) -> Result<()> {
    let mut done = part.metadata()?.len();
    let get = request(Method::GET, url, redirect::Policy::default())?.header("range", format!("bytes={done}-"));
    let mut response = get.send().await?.error_for_status()?;
    if response.status() != StatusCode::PARTIAL_CONTENT {
        part.set_len(0)?;
        done = 0;
    }
    let stride = (total / 200).max(4 << 20);
    while let Some(chunk) = response.chunk().await? {
        part.write_all(&chunk)?;
        done += chunk.len() as u64;
        if done % stride < chunk.len() as u64 {
            events.send(Event::Progress { label: "Downloading".into(), done, total, bytes: true });
        }
    }
    Ok(())
}

/// In lower-case hexadecimal.
pub fn sha256(mut file: impl Read) -> std::io::Result<String> {
    let (mut digest, mut buffer) = (ring::digest::Context::new(&ring::digest::SHA256), vec![0; 1 << 20]);
    while let length @ 1.. = file.read(&mut buffer)? {
        digest.update(&buffer[..length]);
    }
    Ok(digest.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
}
