//! Installing and updating skills that somebody else wrote.

use std::collections::BTreeSet;

use serde::Serialize;

use super::bundle::{Bundle, File, MANIFEST, MOST_BYTES};
use super::catalog::parse;
use super::{Skill, Skills, Upstream, format, scan};
use crate::Result;

/// What installing one skill would do.
#[derive(Serialize)]
pub struct Plan {
    pub name: String,
    pub action: Action,
    /// Why it is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub why: Option<String>,
    pub runs: Vec<String>,
    pub warnings: Vec<String>,
    /// The files in which the user's edit stands against the source's.
    pub conflicts: Vec<String>,
    #[serde(skip)]
    change: Option<(super::Files, Skill, Bundle)>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Install,
    Update,
    Unchanged,
    Refuse,
}

/// Which of a source's skills are wanted.
pub enum Wanted<'a> {
    All,
    Named(&'a [String]),
    /// Those that came from it, and those that were never here.
    Synced,
}

/// Each skill of a source with the path of its folder. A skill inside another's folder is one of its own.
fn skills_in(Bundle(mut files): Bundle) -> Vec<(String, Bundle)> {
    let is_manifest = |path: &&String| path.rsplit('/').next().is_some_and(|name| name.eq_ignore_ascii_case(MANIFEST));
    let mut folders: Vec<String> =
        files.keys().filter(is_manifest).map(|path| path.split_at(path.len() - MANIFEST.len()).0.into()).collect();
    folders.sort();
    let take = |folder: String| {
        let inside = files.extract_if(folder.clone()..format!("{folder}{}", char::MAX), |_, _| true);
        let bundle = Bundle(inside.map(|(path, file)| (path.split_at(folder.len()).1.into(), file)).collect());
        (folder, bundle)
    };
    let mut skills: Vec<_> = folders.into_iter().rev().map(take).collect();
    skills.reverse();
    skills
}

/// The source's changes on top of the user's. Where they collide, the user's file stays whole.
fn merge(base: &Bundle, ours: &Bundle, theirs: &Bundle, conflicts: &mut Vec<String>) -> Bundle {
    let pick = |path: &String| match [base, ours, theirs].map(|bundle| bundle.0.get(path)) {
        [base, ours, theirs] if ours == base || ours == theirs => theirs.cloned(),
        [base, ours, theirs] if theirs == base => ours.cloned(),
        [Some(base), Some(ours), Some(theirs)]
            if let [Ok(base), Ok(mine), Ok(theirs)] = [base, ours, theirs].map(|file| str::from_utf8(&file.bytes))
                && let merged = similar::TextMerge::from_lines(base, mine, theirs)
                && !merged.is_conflicted() =>
        {
            Some(File { bytes: merged.to_string().into(), ..ours.clone() })
        }
        [_, ours, _] => {
            conflicts.push(path.clone());
            ours.cloned()
        }
    };
    let paths: BTreeSet<_> = [base, ours, theirs].into_iter().flat_map(|bundle| bundle.0.keys()).collect();
    Bundle(
        paths.iter().copied().map(pick).zip(&paths).filter_map(|(file, path)| Some(((*path).clone(), file?))).collect(),
    )
}

impl Plan {
    pub fn new(name: &str, action: Action, why: Option<String>) -> Self {
        Self {
            name: name.into(),
            action,
            why,
            runs: Vec::new(),
            warnings: Vec::new(),
            conflicts: Vec::new(),
            change: None,
        }
    }
}

impl Skills<'_> {
    /// Changes no skill. `files` is all that `source` holds.
    pub fn plan(&self, source: &str, files: Bundle, wanted: &Wanted<'_>) -> Result<Vec<Plan>> {
        let (mut plans, mut names) = (Vec::new(), BTreeSet::new());
        for (path, bundle) in skills_in(files) {
            let mut folders = path.split('/').rev().filter(|name| !name.is_empty());
            let folder = folders.next().unwrap_or(source.trim_end_matches('/').rsplit('/').next().unwrap_or_default());
            let category = folders
                .find(|name| !["skills", "plugins"].contains(name) && !name.starts_with('.'))
                .map(format::tidy)
                .unwrap_or_default();
            let described = format::describe(&bundle, folder, Skill { category, ..Skill::default() });
            let name = described.as_ref().map_or(folder, |skill| &skill.name).to_owned();
            let versions = self.0.store.record_history(&super::id(&name, None))?;
            let old = versions.last().and_then(parse);
            let upstream =
                old.as_ref().and_then(|old| old.upstream.as_ref()).filter(|upstream| upstream.source == source);
            let (is_wanted, is_whole) = match wanted {
                Wanted::All => (true, true),
                Wanted::Named(names) => (names.contains(&name), upstream.is_some_and(|known| known.is_whole)),
                Wanted::Synced => {
                    (upstream.is_some() || versions.is_empty(), upstream.is_none_or(|known| known.is_whole))
                }
            };
            let refusal = |why: String| Plan::new(&name, Action::Refuse, Some(why));
            plans.push(match described {
                _ if !is_wanted => continue,
                Err(why) => refusal(format!("{path}{why}")),
                Ok(_) if bundle.0.values().map(|file| file.bytes.len()).sum::<usize>() >= MOST_BYTES => {
                    refusal(format!("{path} is over {} MB", MOST_BYTES >> 20))
                }
                Ok(_) if !names.insert(name.clone()) => {
                    refusal(format!("{path}: the source has another skill of that name"))
                }
                Ok(new) if old.as_ref().is_some_and(|old| upstream.is_none() && old.files != new.files) => {
                    refusal(format!("a different skill, or one from another source, has that name; `prentice skills remove {name}` makes room"))
                }
                Ok(new) => self.plan_one(
                    Upstream { source: source.into(), is_whole, files: new.files.clone() },
                    new,
                    bundle,
                    old,
                )?,
            });
        }
        Ok(plans)
    }

    fn plan_one(&self, upstream: Upstream, new: Skill, theirs: Bundle, old: Option<Skill>) -> Result<Plan> {
        let mut plan = Plan::new(&new.name, if old.is_some() { Action::Update } else { Action::Install }, None);
        let old = old.unwrap_or_else(|| Skill {
            folder: self.0.skills_folder.join(&new.name),
            category: new.category,
            ..Skill::default()
        });
        let base = old.upstream.as_ref().map_or(&old.files, |known| &known.files);
        if *base == upstream.files {
            return Ok(Plan { action: Action::Unchanged, ..plan });
        }
        let merged = merge(&self.stored(base)?, &self.stored(&old.files)?, &theirs, &mut plan.conflicts);
        (plan.runs, plan.warnings) = (scan::runs(&theirs), scan::warnings(&theirs));
        // The next update compares with these.
        self.keep_files(&theirs)?;
        let files = old.files.clone();
        Ok(match format::describe(&merged, &new.name, Skill { upstream: Some(upstream), is_demoted: false, ..old }) {
            Ok(skill) => Plan { change: Some((files, skill, merged)), ..plan },
            Err(why) => Plan::new(&new.name, Action::Refuse, Some(format!("with your edits, {why}"))),
        })
    }

    /// One that cannot be written is marked as refused, and holds up no other.
    pub fn carry_out(&self, plans: &mut [Plan]) -> Result<()> {
        for plan in plans {
            let Some((old, skill, bundle)) = plan.change.take() else { continue };
            match self.save(
                "install",
                if plan.action == Action::Install { "installed" } else { "updated" },
                &old,
                skill,
                Some(&bundle),
            ) {
                Err(crate::Error::Refused(why)) => (plan.action, plan.why) = (Action::Refuse, Some(why)),
                saved => drop(saved?),
            }
        }
        self.sync(false).map(drop)
    }
}
