//! Running a record's check, without a model.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::StreamExt;
use prentice_core::environment::Opened;
use prentice_core::text::one_line;
use serde::Serialize;

use crate::memory::Edit;
use crate::record::{Record, Status};
use crate::{Error, Memory, Result};

/// A task waits for the checks of what is recalled for it.
pub const AT_RECALL: Duration = Duration::from_secs(2);
pub const AT_LEISURE: Duration = Duration::from_secs(10);
const AT_ONCE: usize = 8;

/// Looks at the world, and is kept by the kernel from changing it or reaching the network.
#[async_trait]
pub trait Prober: Send + Sync {
    /// With `writes`, the script may change `folder` if that is a scratch one. An error says why it could not run, or
    /// not finish within `limit`.
    async fn run(&self, folder: &Path, script: &str, limit: Duration, writes: bool)
    -> std::result::Result<Ran, String>;

    /// What a script could read there.
    fn open(&self, path: &Path) -> Option<Opened>;

    /// Fills a folder with the workspace as it was before the tasks with these snapshots, and gives the files that
    /// they changed.
    fn stage(&self, tasks: &[i64], into: &Path) -> std::result::Result<BTreeMap<PathBuf, Left>, String>;

    /// A new folder that scripts can read.
    fn scratch(&self) -> std::io::Result<tempfile::TempDir>;

    /// Ends what the scripts so far have left running.
    fn rest(&self);
}

pub struct Ran {
    pub code: i32,
    pub output: String,
    /// The sandbox refused it a connection.
    pub was_refused: bool,
}

/// What a task left at a path: no file if there is no hash.
#[derive(Clone)]
pub struct Left {
    pub hash: Option<[u8; 32]>,
    pub text: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
#[serde(tag = "verdict", content = "why", rename_all = "lowercase")]
pub enum Verdict {
    Holds,
    Fails(String),
    /// The check could not tell.
    Unconfirmed(String),
}

impl Memory {
    pub(crate) async fn judge(&self, folder: &Path, check: &str, limit: Duration) -> Verdict {
        match self.prober.run(folder, check, limit, false).await {
            Ok(Ran { code: 0, .. }) => Verdict::Holds,
            Ok(Ran { code, output, .. }) => {
                let printed = one_line(&self.secrets.mask(output.trim()), 60);
                let why = if printed.is_empty() { format!("exit {code}") } else { format!("exit {code}: {printed}") };
                // A missing program or a killed script says nothing of the claim.
                let is_void = (code == 127 && output.contains("not found")) || code > 128;
                if is_void { Verdict::Unconfirmed(why) } else { Verdict::Fails(why) }
            }
            Err(why) => Verdict::Unconfirmed(why),
        }
    }

    /// Gives each record as it now stands, with its check's verdict if it has one. One that holds again is restored.
    pub async fn recheck(&self, records: Vec<Record>, limit: Duration) -> Result<Vec<(Record, Option<Verdict>)>> {
        let judge = |record: Record| async move {
            let Some(check) = &record.check else { return (record, None) };
            let verdict = self.judge(record.workspace.as_ref(), check, limit).await;
            (record, Some(verdict))
        };
        let mut judged: Vec<_> = futures_util::stream::iter(records).map(judge).buffered(AT_ONCE).collect().await;
        self.prober.rest();
        for (record, verdict) in &mut judged {
            let (action, status) = match (&verdict, record.status) {
                (Some(Verdict::Fails(_)), Status::Provisional | Status::Verified) => ("went stale", Status::Stale),
                (Some(Verdict::Holds), Status::Stale) => ("holds again", record.sound_status()),
                _ => continue,
            };
            *record = Record { status, needs_review: status == Status::Stale, ..record.clone() };
            match self.commit("check", vec![Edit::put(action, record.clone())]) {
                Ok(mut written) => *record = written.remove(0),
                // Another process has just done the same, or the user has edited it.
                Err(Error::Refused(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(judged)
    }
}
