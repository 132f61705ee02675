//! Trying a script on the workspace as it was before the task, to see if it does what the task did.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use prentice_core::text::{decode, head, one_line, shell_quote, some_of, tail};
use prentice_store::search::words::terms;

use super::bundle::{Bundle, File};
use super::{Proof, Skill, Skills};
use crate::check::{Left, Ran};
use crate::controls::{CONTROLS, hollow_copy};
use crate::{Error, Result, refuse};

const LIMIT: Duration = Duration::from_secs(120);

/// What the task gave.
pub(super) struct Target {
    /// The snapshots' numbers for the tasks in which it wrote.
    pub snapshots: Vec<i64>,
    /// What its last cited step printed.
    pub printed: Option<String>,
    /// It was granted something, which a replay never is.
    pub had_access: bool,
}

struct Trial<'a> {
    skills: Skills<'a>,
    skill: &'a Skill,
    command: String,
    /// What each output must be. A hash of `None` means that it must be gone.
    outputs: BTreeMap<PathBuf, Left>,
    printed: Option<&'a str>,
}

fn difference(name: &str, wanted: &str, got: &str) -> String {
    let diff = prentice_core::text::diff(["the task", "the replay"], wanted, got);
    format!("{name} differs:\n{}", head(&diff, 400))
}

fn lines(text: &str) -> String {
    text.trim().lines().map(|line| format!("{}\n", line.trim_end())).collect()
}

/// Every file, without following links.
fn files(folder: &Path) -> Vec<PathBuf> {
    let entries = folder.read_dir().into_iter().flatten().flatten();
    let expand = |entry: fs::DirEntry| match entry.file_type() {
        Ok(kind) if kind.is_dir() => files(&entry.path()),
        kind => Vec::from_iter(kind.is_ok_and(|kind| kind.is_file()).then(|| entry.path())),
    };
    entries.flat_map(expand).collect()
}

fn stamps(folder: &Path) -> BTreeMap<PathBuf, Option<SystemTime>> {
    files(folder)
        .into_iter()
        .map(|path| (path.clone(), path.metadata().and_then(|found| found.modified()).ok()))
        .collect()
}

/// Other data of the same shape: each text's last line comes twice, and below its first line the digits are others.
fn vary(folder: &Path) -> std::io::Result<()> {
    for (path, text) in files(folder)
        .into_iter()
        .filter(|path| path.metadata().is_ok_and(|found| found.len() < 1 << 24))
        .filter_map(|path| Some((path.clone(), fs::read_to_string(path).ok()?)))
    {
        let (first, rest) = text.trim_end().split_once('\n').unwrap_or(("", &text));
        let rest: String = rest
            .chars()
            .map(|c| match c {
                '1'..='8' => (c as u8 + 1) as char,
                '9' => '1',
                _ => c,
            })
            .collect();
        fs::remove_file(&path)?;
        fs::write(
            path,
            format!("{first}\n{rest}\n{}\n", rest.lines().last().unwrap_or_default()).trim_start_matches('\n'),
        )?;
    }
    Ok(())
}

impl Trial<'_> {
    async fn run(&self, folder: &Path, script: &str) -> std::result::Result<Ran, String> {
        self.skills.0.prober.run(folder, script, LIMIT, true).await
    }

    /// Through the prober, since the script may have left a link there.
    fn read(&self, path: &Path) -> Option<Vec<u8>> {
        let prentice_core::environment::Opened::File(mut file) = self.skills.0.prober.open(path)? else { return None };
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes).ok().map(|_| bytes)
    }

    /// What it made there, as text.
    fn result(&self, folder: &Path, ran: &Ran) -> String {
        let written = self.outputs.keys().filter_map(|path| self.read(&folder.join(path))).map(|bytes| decode(&bytes));
        if self.outputs.is_empty() { ran.output.clone() } else { written.collect() }
    }

    /// How a run falls short of the task's result, if it does.
    async fn shortfall(&self, folder: &Path, ran: &Ran) -> Option<String> {
        if ran.code != 0 {
            return Some(format!("it exited with {}:\n{}", ran.code, tail(ran.output.trim(), 300)));
        }
        let check = self.skill.example.check.as_ref();
        for (path, left) in &self.outputs {
            let (name, made) = (path.display().to_string(), self.read(&folder.join(path)));
            match (made, left.hash) {
                (None, Some(_)) => return Some(format!("it did not make {name}")),
                (Some(_), None) => return Some(format!("it did not remove {name}")),
                (Some(bytes), Some(hash)) if check.is_none() && blake3::hash(&bytes) != hash => {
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

    async fn reproduces(&self, folder: &Path) -> bool {
        match self.run(folder, &self.command).await {
            Ok(ran) => self.shortfall(folder, &ran).await.is_none(),
            Err(_) => false,
        }
    }
}

/// Whether the figures of a result, or without figures its words, all stand in the script or its arguments.
fn is_spelled_out(result: &str, bundle: &Bundle, args: &[String]) -> bool {
    let words = |text: &str| Vec::from_iter(terms(text).into_iter().map(|(term, _)| term));
    let known: std::collections::HashSet<_> = bundle
        .0
        .values()
        .map(File::text)
        .chain(args.iter().cloned())
        .flat_map(|text| words(&text.replace("\\n", " ")))
        .collect();
    let (figures, others): (Vec<_>, Vec<_>) =
        words(result).into_iter().partition(|word| word.contains(|c: char| c.is_ascii_digit()));
    !result.trim().is_empty()
        && if figures.is_empty() { others } else { figures }.iter().all(|word| known.contains(word))
}

impl Skills<'_> {
    /// Refuses a script that does not reproduce the task's result, with the difference. Otherwise gives what that proves,
    /// and why not more. `skill.example` says how to run it and what to compare.
    pub(super) async fn replay(
        &self,
        skill: &Skill,
        bundle: &Bundle,
        target: &Target,
    ) -> Result<(Proof, Option<String>)> {
        let (prober, workspace) = (&self.0.prober, &self.0.workspace);
        let failed = |error: std::io::Error| Error::Refused(format!("the replay could not be set up: {error}"));
        let scratch = prober.scratch().map_err(failed)?;
        let place = |name: &str| {
            let folder = scratch.path().join(name).join(workspace.file_name().unwrap_or("root".as_ref()));
            fs::create_dir_all(&folder).map(|()| folder).map_err(failed)
        };
        let (stage, folder) = (place("before")?, scratch.path().join("skill"));
        let changed = match prober.stage(&target.snapshots, &stage) {
            Ok(changed) => changed,
            Err(why) => return Ok((Proof::AwaitsUse, Some(format!("it could not be replayed, as {why}")))),
        };
        let mut outputs = BTreeMap::new();
        for output in &skill.example.outputs {
            let mut inside: Vec<_> = changed
                .iter()
                .filter(|(path, _)| path.starts_with(output))
                .map(|(path, left)| (path.clone(), left.clone()))
                .collect();
            // Of all that a task wrote, what the call or the script names is its result, and the rest was a means.
            let is_named = |path: &PathBuf| {
                skill
                    .example
                    .args
                    .iter()
                    .cloned()
                    .chain(bundle.0.values().map(File::text))
                    .any(|text| text.contains(&*path.to_string_lossy()))
            };
            if output.is_empty() && inside.iter().any(|(path, _)| is_named(path)) {
                inside.retain(|(path, _)| is_named(path));
            }
            if inside.is_empty() {
                let names = Vec::from_iter(changed.keys().map(|path| path.display().to_string()));
                return refuse(format!(
                    "the task did not change {output}, so it is no output. It changed: {}",
                    if names.is_empty() { "nothing".into() } else { some_of(&names, 10) }
                ));
            }
            outputs.extend(inside);
        }
        let printed = target.printed.as_deref().filter(|printed| !printed.trim().is_empty());
        if outputs.is_empty() && printed.is_none() && skill.example.check.is_none() {
            return refuse(
                "there is nothing to compare a replay with. Name the files that it makes in outputs, or cite last the step that printed the result",
            );
        }
        bundle.write(&folder, &Default::default()).map_err(failed)?;
        let command = self.command(&Skill { folder, ..skill.clone() }, bundle, &skill.example.args)?;
        let trial = Trial { skills: *self, skill, command, outputs, printed };
        let mut controls = Vec::new();
        for (number, (content, name)) in CONTROLS.into_iter().enumerate() {
            let control = place(&number.to_string())?;
            content
                .map(|content| hollow_copy(&stage, &control, &trial.command, content))
                .transpose()
                .map_err(failed)?;
            controls.push((control, name));
        }

        let before = stamps(&stage);
        let ran = trial
            .run(&stage, &trial.command)
            .await
            .map_err(|why| Error::Refused(format!("its replay failed: {why}")))?;
        if let Some(shortfall) = trial.shortfall(&stage, &ran).await {
            return match ran.was_refused && target.had_access {
                true => Ok((Proof::AwaitsUse, Some("it needs access that a replay never has".into()))),
                false => refuse(format!(
                    "its replay, on a copy of the workspace from before the task, did not give the task's result: {}",
                    self.0.secrets.mask(&shortfall)
                )),
            };
        }
        let after = stamps(&stage);
        let touched = before
            .iter()
            .filter(|(path, stamp)| after.get(*path) != Some(stamp))
            .filter_map(|(path, _)| path.strip_prefix(&stage).ok());
        let harmed = Vec::from_iter(
            touched
                .filter(|path| !changed.contains_key(*path) && !path.starts_with(".git"))
                .map(|path| path.display().to_string()),
        );
        if !harmed.is_empty() {
            return refuse(format!(
                "its replay changed or removed files that the task left alone: {}",
                some_of(&harmed, 10)
            ));
        }

        let result = trial.result(&stage, &ran);
        if is_spelled_out(&result, bundle, &skill.example.args) {
            let varied = place("varied")?;
            prober.stage(&target.snapshots, &varied).map_err(Error::Refused)?;
            vary(&varied).map_err(failed)?;
            let again = trial
                .run(&varied, &trial.command)
                .await
                .ok()
                .filter(|ran| ran.code == 0)
                .map(|ran| trial.result(&varied, &ran));
            if again.is_none_or(|again| again.trim().is_empty() || again == result) {
                return Ok((
                    Proof::None,
                    Some("the result is spelled out in it, so it may only be printing a remembered answer".into()),
                ));
            }
        }
        for (control, name) in controls {
            if trial.reproduces(&control).await {
                return Ok((
                    Proof::AwaitsUse,
                    Some(format!("it gives the same result {name}, so it does not depend on the files")),
                ));
            }
        }
        Ok((Proof::Verified, None))
    }
}
