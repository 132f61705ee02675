//! Where checks and the curator's probes run: in the sandbox, read-only, with no grant at all.

use std::io;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use prentice_core::environment::{Access, Language, Opened};
use prentice_core::lock;
use prentice_learn::check::{Prober, Ran};
use prentice_shell::{Policy, Setup, Shell, files, variables};

use crate::places::{Claim, Places};

/// On the script's own first line, so that its errors name the right ones.
const ENTER: &str = r#"cd -- "$PROBED_FOLDER" || exit 255; unset PROBED_FOLDER; "#;

pub struct Sandboxed {
    places: Places,
    /// Started when first needed.
    session: Mutex<Option<Arc<Session>>>,
}

struct Session {
    shell: Shell,
    policy: Policy,
    claim: Claim,
}

impl Sandboxed {
    pub fn new(places: &Places) -> Self {
        Self { places: places.clone(), session: Mutex::default() }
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
            ..claim.setup.clone()
        })?;
        if shell.protection().means.is_empty() {
            return Err(io::Error::other("this machine has no sandbox"));
        }
        let (mut policy, scratch) =
            (Policy::new(&self.places.user_home, &self.places.home), claim.folder.join("scratch"));
        std::fs::create_dir(&scratch)?;
        policy.allow(&Access::Write(claim.setup.temp.clone()));
        policy.allow(&Access::Read(scratch));
        Ok(slot.insert(Arc::new(Session { shell, policy, claim })).clone())
    }
}

#[async_trait]
impl Prober for Sandboxed {
    async fn run(&self, folder: &Path, script: &str, limit: Duration) -> Result<Ran, String> {
        if !folder.is_dir() {
            return Err(format!("{} is gone", folder.display()));
        }
        let run = async {
            let session = self.session()?;
            let mut variables = variables::for_command(Some(&session.policy), &[], &session.claim.setup.temp);
            variables.insert("PROBED_FOLDER".into(), folder.display().to_string());
            let mut process = session.shell.spawn(
                Language::Bash,
                &format!("{ENTER}{script}"),
                variables,
                Some(session.policy.clone()),
            )?;
            let ended = process
                .wait(limit)
                .await?
                .ok_or_else(|| io::Error::other(format!("it took over {} s", limit.as_secs())))?;
            Ok::<_, io::Error>(Ran { code: ended.code, output: process.output().text })
        };
        run.await.map_err(|error| error.to_string())
    }

    fn open(&self, path: &Path) -> Option<Opened> {
        let real = self.places.locate(path);
        self.places.policy().ok()?.permits(&Access::Read(real.clone())).then(|| files::open(&real).ok())?
    }

    fn scratch(&self) -> io::Result<tempfile::TempDir> {
        tempfile::tempdir_in(self.session()?.claim.folder.join("scratch"))
    }

    fn rest(&self) {
        *lock(&self.session) = None;
    }
}
