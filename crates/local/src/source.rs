//! Choosing a model and getting it onto this machine as one GGUF file.

use std::fs::File;
use std::path::{Path, PathBuf};

use prentice_core::protocol::Events;

use crate::hub::{self, Refused};
use crate::{Result, convert};

const PREFERRED: &str = "unsloth/Qwen3-4B-Instruct-2507-GGUF";
const FALLBACK: &str = "HuggingFaceTB/SmolLM2-1.7B-Instruct";
/// The preferred model's weights, candle's repacked copy of them, and its attention state.
const PREFERRED_MEMORY: u64 = 7 << 30;

/// Where Prentice keeps what it derives from the model called `name`.
pub fn derived(name: &str, extension: &str) -> PathBuf {
    hub::cache().with_file_name("prentice").join(format!("{}.{extension}", name.replace('/', "--")))
}

/// Changes when the file does.
pub fn fingerprint(path: &Path) -> Result<String> {
    let found = path.metadata()?;
    let identity = format!("{:?} {} {:?}", path.canonicalize()?, found.len(), found.modified()?);
    Ok(blake3::hash(identity.as_bytes()).to_hex().chars().take(16).collect())
}

/// A repository `NAME-GGUF` holds ready-made files, of which the 4-bit one is used.
fn gguf_name(repository: &str) -> Option<String> {
    Some(format!("{}-Q4_K_M.gguf", repository.rsplit('/').next()?.strip_suffix("-GGUF")?))
}

fn ready(repository: &str) -> Option<PathBuf> {
    match gguf_name(repository) {
        Some(file) => hub::cached(repository, &file),
        None => Some(derived(repository, "gguf")).filter(|path| path.exists()),
    }
}

fn has_memory() -> bool {
    let Ok(mut system) = sysinfo::System::new() else { return false };
    system.refresh_memory();
    system.available_memory().min(system.cgroup_limits().map_or(u64::MAX, |limits| limits.total_memory))
        >= PREFERRED_MEMORY
}

/// Whether the default built-in model that can call tools is on this machine.
pub fn is_fetched() -> bool {
    ready(PREFERRED).is_some()
}

/// A sentence on the model that `choice` leads to, without downloading anything.
pub fn status(choice: Option<&str>) -> std::result::Result<String, String> {
    let preferred = choice.is_none() && has_memory() && (ready(PREFERRED).is_some() || ready(FALLBACK).is_none());
    let name = choice.unwrap_or(if preferred { PREFERRED } else { FALLBACK });
    match (is_path(name), Path::new(name).exists() || ready(name).is_some()) {
        (true, false) => Err(format!("there is no model at {name}")),
        (_, true) => Ok(format!("{name}, on this machine")),
        (false, false) => Ok(format!("{name}, to be downloaded on first use")),
    }
}

pub fn is_path(name: &str) -> bool {
    name.starts_with(['/', '.']) || name.ends_with(".gguf") || Path::new(name).exists()
}

pub fn obtain(choice: Option<&str>, events: &Events) -> Result<PathBuf> {
    if let Some(name) = choice {
        status(choice)?;
        return if is_path(name) { from_path(Path::new(name), events) } else { fetch(name, events) };
    }
    let why = if !has_memory() {
        format!("needs {} GB of free memory", PREFERRED_MEMORY >> 30)
    } else if let Some(path) = ready(PREFERRED).or_else(|| ready(FALLBACK)) {
        return Ok(path);
    } else {
        match fetch(PREFERRED, events) {
            Err(error) if error.is::<Refused>() => format!("cannot be had ({error})"),
            Err(_) if hub::cached(FALLBACK, "model.safetensors").is_some() => "cannot be downloaded now".into(),
            fetched => return fetched,
        }
    };
    if ready(FALLBACK).is_none() {
        events.notice(format!("The preferred model, Qwen3-4B-Instruct, {why}. Using the smaller {FALLBACK}."));
    }
    fetch(FALLBACK, events)
}

fn from_path(path: &Path, events: &Events) -> Result<PathBuf> {
    if !path.is_dir() {
        return Ok(path.into());
    }
    let files = convert::in_folder(path)?;
    let parts = files
        .weights
        .iter()
        .chain([&files.config, &files.tokenizer])
        .map(|file| fingerprint(file))
        .collect::<Result<String>>()?;
    let target = derived(&blake3::hash(parts.as_bytes()).to_hex(), "gguf");
    if !target.exists() {
        convert::to_gguf(&files, &target, events)?;
    }
    Ok(target)
}

/// Keeps other processes from fetching `repository` until the file is dropped.
pub fn take_turn(repository: &str, events: &Events) -> Result<File> {
    let path = derived(repository, "lock");
    let folder = path.parent().unwrap_or(&path);
    std::fs::create_dir_all(folder).map_err(|error| format!("cannot write to {}: {error}", folder.display()))?;
    let turn = File::create(path)?;
    if turn.try_lock().is_err() {
        events.progress("Waiting for another Prentice to fetch the model", 0, 0);
        turn.lock()?;
    }
    Ok(turn)
}

fn fetch(repository: &str, events: &Events) -> Result<PathBuf> {
    if let Some(path) = ready(repository) {
        return Ok(path);
    }
    let (target, _turn) = (derived(repository, "gguf"), take_turn(repository, events)?);
    let get = |file: &str| hub::get(repository, file, events);
    match (ready(repository), gguf_name(repository)) {
        (Some(path), _) => Ok(path),
        (None, Some(file)) => get(&file),
        (None, None) => convert::to_gguf(&convert::files(get)?, &target, events).map(|()| target),
    }
}
