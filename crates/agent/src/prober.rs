//! Where checks, probes and replays run: in the sandbox, with no grant at all, and writing only to throwaway copies.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use async_trait::async_trait;
use prentice_core::environment::{Access, Language, Opened};
use prentice_core::lock;
use prentice_core::secrets::Secrets;
use prentice_learn::check::{Left, Prober, Ran};
use prentice_shell::{Policy, Setup, Shell, files, variables};

use crate::places::{Claim, Places};
use crate::workspace::snapshots_in;

/// Of how many of a task's files the text is at hand, to show how a replay differs.
const MOST_TEXTS: usize = 200;
/// On the script's own first line, so that its errors name the right ones.
const ENTER: &str = r#"cd -- "$PROBED_FOLDER" || exit 255; unset PROBED_FOLDER; "#;

pub struct Sandboxed {
    places: Places,
    secrets: Secrets,
    reading: OnceLock<Policy>,
    /// Started when first needed.
    session: Mutex<Option<Arc<Session>>>,
}

struct Session {
    shell: Shell,
    policy: Policy,
    claim: Claim,
}

impl Sandboxed {
    pub fn new(places: &Places, secrets: Secrets) -> Self {
        Self { places: places.clone(), secrets, reading: OnceLock::new(), session: Mutex::default() }
    }

    fn session(&self) -> io::Result<Arc<Session>> {
        let mut slot = lock(&self.session);
        if let Some(session) = slot.as_ref().filter(|session| session.shell.is_alive()) {
            return Ok(session.clone());
        }
        let claim = self.places.claim(&format!("probe-{:x}", fastrand::u64(..))).map_err(io::Error::other)?;
        let shell = Shell::confined(&Setup {
            workspace: "/".into(),
            outputs: claim.folder.join("outputs"),
            secrets: self.secrets.clone(),
            ..claim.setup.clone()
        })?;
        if shell.protection().means.is_empty() {
            return Err(io::Error::other("this machine has no sandbox"));
        }
        let (mut policy, scratch) = (self.places.reading(), claim.folder.join("scratch"));
        std::fs::create_dir(&scratch)?;
        policy.allow(&Access::Write(claim.setup.temp.clone()));
        policy.allow(&Access::Read(scratch));
        Ok(slot.insert(Arc::new(Session { shell, policy, claim })).clone())
    }
}

#[async_trait]
impl Prober for Sandboxed {
    async fn run(&self, folder: &Path, script: &str, limit: Duration, writes: bool) -> Result<Ran, String> {
        if !folder.is_dir() {
            return Err(format!("{} is gone", folder.display()));
        }
        let run = async {
            let session = self.session()?;
            let mut policy = session.policy.clone();
            if writes && folder.starts_with(&session.claim.folder) {
                policy.allow(&Access::Write(folder.into()));
            }
            let mut variables = variables::for_command(Some(&session.policy), &[], &session.claim.setup.temp);
            variables.insert("PROBED_FOLDER".into(), folder.display().to_string());
            let mut process =
                session.shell.spawn(Language::Bash, &format!("{ENTER}{script}"), variables, Some(policy))?;
            let ended = process
                .wait(limit)
                .await?
                .ok_or_else(|| io::Error::other(format!("it took over {} s", limit.as_secs())))?;
            Ok::<_, io::Error>(Ran {
                code: ended.code,
                was_refused: !ended.refused.is_empty(),
                output: process.output().text,
            })
        };
        run.await.map_err(|error| error.to_string())
    }

    fn open(&self, path: &Path) -> Option<Opened> {
        let (real, session) = (self.places.locate(path), lock(&self.session).clone());
        let is_open = |policy: &Policy| policy.permits(&Access::Read(real.clone()));
        let is_ours = real.starts_with(self.places.skills()) || session.is_some_and(|session| is_open(&session.policy));
        (is_ours || is_open(self.reading.get_or_init(|| self.places.reading()))).then(|| files::open(&real).ok())?
    }

    fn stage(&self, tasks: &[i64], into: &Path) -> Result<BTreeMap<PathBuf, Left>, String> {
        let stage = || -> Result<_, Box<dyn std::error::Error>> {
            // A task that wrote nothing has no snapshot, and the workspace is as it found it.
            let spare = self.scratch()?;
            let mut snapshots = snapshots_in(
                &if tasks.is_empty() { spare.path().into() } else { self.places.snapshots() },
                &self.places,
            )?;
            tasks.is_empty().then(|| snapshots.take()).transpose()?;
            let text = |hash: Option<[u8; 32]>| String::from_utf8(snapshots.content(&hash?).ok()??).ok();
            let changed = snapshots.rebuild(tasks, into)?.into_iter().enumerate();
            Ok(changed
                .map(|(at, (path, hash))| (path, Left { hash, text: text(hash.filter(|_| at < MOST_TEXTS)) }))
                .collect())
        };
        stage().map_err(|error| error.to_string())
    }

    fn scratch(&self) -> io::Result<tempfile::TempDir> {
        tempfile::tempdir_in(self.session()?.claim.folder.join("scratch"))
    }

    fn rest(&self) {
        *lock(&self.session) = None;
    }
}
