//! One run of a script, compared with what the task gave.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use prentice_core::text::{decode, head, one_line, shell_quote, tail};

use super::bundle::File;
use super::{Skill, Skills};
use crate::check::{Left, Ran};

const LIMIT: Duration = Duration::from_secs(120);

pub(super) struct Trial<'a> {
    pub skills: Skills<'a>,
    pub skill: &'a Skill,
    pub command: String,
    /// What each output must be. A hash of `None` means that it must be gone.
    pub outputs: BTreeMap<PathBuf, Left>,
    pub printed: Option<&'a str>,
}

fn difference(name: &str, wanted: &str, got: &str) -> String {
    let diff = prentice_core::text::diff(["the task", "the replay"], wanted, got);
    format!("{name} differs:\n{}", head(&diff, 400))
}

fn lines(text: &str) -> String {
    text.trim().lines().map(|line| format!("{}\n", line.trim_end())).collect()
}

impl Trial<'_> {
    pub async fn run(&self, folder: &Path, script: &str) -> std::result::Result<Ran, String> {
        let ran = self.skills.0.prober.run(folder, script, LIMIT, true).await?;
        Ok(Ran {
            output: ran.output.replace(&*folder.to_string_lossy(), &self.skills.0.workspace.to_string_lossy()),
            ..ran
        })
    }

    /// Through the prober, since the script may have left a link there.
    pub fn read(&self, path: &Path) -> Option<Vec<u8>> {
        let prentice_core::environment::Opened::File(mut file) = self.skills.0.prober.open(path)? else { return None };
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).ok().map(|_| bytes)
    }

    /// What it made there, as text.
    pub fn result(&self, folder: &Path, ran: &Ran) -> String {
        let written = self.outputs.keys().filter_map(|path| self.read(&folder.join(path))).map(|bytes| decode(&bytes));
        if self.outputs.is_empty() { ran.output.clone() } else { written.collect() }
    }

    /// How a run falls short of the task's result, if it does.
    pub async fn shortfall(&self, folder: &Path, ran: &Ran) -> Option<String> {
        if ran.code != 0 {
            return Some(format!("it exited with {}:\n{}", ran.code, tail(ran.output.trim(), 300)));
        }
        let check = self.skill.example.check.as_ref();
        for (path, left) in &self.outputs {
            let (name, made) = (path.display().to_string(), self.read(&folder.join(path)));
            match (made, left.hash) {
                (None, Some(_)) => return Some(format!("it did not make {name}")),
                (Some(_), None) => return Some(format!("it did not remove {name}")),
                (Some(bytes), Some(hash))
                    if check.is_none()
                        && blake3::hash(&bytes) != hash
                        && left
                            .text
                            .as_ref()
                            .is_none_or(|text| text.trim_end().as_bytes() != bytes.trim_ascii_end()) =>
                {
                    let made = File { bytes, is_executable: false };
                    let wanted = left.text.as_ref().filter(|wanted| made.is_text() && **wanted != decode(&made.bytes));
                    return Some(
                        wanted.map_or(
                            format!("{name} has other bytes; if it differs each time, give a check"),
                            |wanted| difference(&name, wanted, &decode(&made.bytes)),
                        ),
                    );
                }
                _ => {}
            }
        }
        match (check, self.printed) {
            (Some(check), _) => match self
                .run(folder, &format!("export OUTPUT={}; {check}", shell_quote(head(&ran.output, 10_000))))
                .await
            {
                Ok(Ran { code: 0, .. }) => None,
                Ok(Ran { code, output, .. }) => {
                    Some(format!("its check exited with {code}: {}", one_line(&output, 100)))
                }
                Err(why) => Some(format!("its check could not run: {why}")),
            },
            (None, Some(wanted)) if self.outputs.is_empty() && lines(wanted) != lines(&ran.output) => {
                Some(difference("what is printed", &lines(wanted), &lines(&ran.output)))
            }
            _ => None,
        }
    }

    pub async fn reproduces(&self, folder: &Path, command: &str) -> bool {
        match self.run(folder, command).await {
            Ok(ran) => self.shortfall(folder, &ran).await.is_none(),
            Err(_) => false,
        }
    }
}
