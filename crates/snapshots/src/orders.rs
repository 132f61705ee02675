//! Standing orders: workspace files that act later, outside the sandbox or in every prompt. A
//! task's change to one is held back until the user accepts it.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use rusqlite::params;

use crate::state::{Change, Kind, State};
use crate::tree::Tree;
use crate::{Result, Snapshots, bytes, contents};

/// Git settings that cannot run a program, as `section.key` or `section.*`. Any other might.
const INERT_SETTINGS: &str = "user.name user.email user.signingkey branch.* push.* pull.* fetch.* init.* color.* advice.* \
    rerere.* index.* pack.* log.* status.* extensions.objectformat extensions.worktreeconfig extensions.refstorage extensions.partialclone \
    core.repositoryformatversion core.filemode core.bare core.logallrefupdates core.ignorecase core.precomposeunicode \
    core.symlinks core.autocrlf core.eol core.safecrlf core.quotepath core.worktree core.sparsecheckout \
    core.sparsecheckoutcone remote.url remote.pushurl remote.fetch remote.push remote.mirror remote.tagopt remote.prune \
    remote.promisor remote.partialclonefilter submodule.url submodule.active commit.gpgsign tag.gpgsign gc.auto \
    merge.ff merge.conflictstyle rebase.autostash lfs.repositoryformatversion";

/// A change that waits for the user.
pub struct Proposal {
    pub change: Change,
    pub before: String,
    pub after: String,
}

/// The workspace's standing orders before a step.
#[derive(Default)]
pub struct Orders {
    paths: Vec<PathBuf>,
    /// Their names and contents, by which a moved or copied one is known.
    accepted: HashSet<(PathBuf, [u8; 32])>,
    /// Other paths that act as orders: the targets of links, and `core.hooksPath`.
    aliases: Vec<PathBuf>,
}

#[derive(PartialEq)]
enum Order {
    Instructions,
    Hook,
    Settings,
    /// Tells git where to find a repository's hooks and settings.
    Pointer,
}

/// The paths that are watched in a workspace that is too large to snapshot.
pub fn is_near_root(path: &Path) -> bool {
    let within = [
        ".git/hooks",
        ".git/config",
        ".git/config.worktree",
        ".git/commondir",
        ".agents/skills",
        ".claude/skills",
        ".husky",
        ".githooks",
        "AGENTS.md",
    ];
    within.iter().any(|order| path.starts_with(order) || Path::new(order).starts_with(path))
}

/// Folders that are never taken for a cache.
pub fn is_reserved(path: &Path) -> bool {
    path.iter()
        .any(|name| [".git", ".agents", ".claude", ".husky", ".githooks"].iter().any(|reserved| name == *reserved))
}

fn classify(path: &Path, state: State, tree: &Tree) -> Option<Order> {
    let is = |path: &Path, name: &str| path.file_name().is_some_and(|found| found.eq_ignore_ascii_case(name));
    let is_git = |folder: &Path| {
        is(folder, ".git")
            || (tree.state(&folder.join("HEAD")).is_some()
                && !folder.ends_with("logs")
                && !folder.iter().any(|name| name == "refs"))
    };
    let in_git = |path: &Path| path.parent().is_some_and(is_git);
    let is_agents = |folder: &Path| is(folder, ".agents") || is(folder, ".claude");
    let is_skills = |folder: &Path| is(folder, "skills") && folder.parent().is_some_and(is_agents);
    let is_hooks =
        |folder: &Path| is(folder, ".husky") || is(folder, ".githooks") || (is(folder, "hooks") && in_git(folder));
    if state.is_folder() {
        None
    } else if is(path, "AGENTS.md") || is_agents(path) || path.ancestors().any(is_skills) {
        Some(Order::Instructions)
    } else if path.ancestors().any(is_hooks) {
        (path.extension() != Some(OsStr::new("sample"))).then_some(Order::Hook)
    } else if (is(path, "config") || is(path, "config.worktree")) && in_git(path) {
        Some(Order::Settings)
    } else {
        (is(path, ".git") || (is(path, "commondir") && in_git(path))).then_some(Order::Pointer)
    }
}

/// The settings in a git config file as `key\nvalue`, read by git itself so that none is misread.
fn settings(text: &[u8]) -> Option<BTreeSet<String>> {
    let mut input = tempfile::tempfile().ok()?;
    input.write_all(text).and_then(|()| input.rewind()).ok()?;
    let mut git = Command::new("git");
    let listed = git
        .args(["config", "--no-includes", "--file", "-", "--list", "-z"])
        .current_dir("/")
        .stdin(input)
        .stderr(Stdio::null())
        .output()
        .ok()?;
    listed
        .status
        .success()
        .then(|| String::from_utf8_lossy(&listed.stdout).split_terminator('\0').map(Into::into).collect())
}

fn is_inert(setting: &str) -> bool {
    let (key, value) = setting.split_once('\n').unwrap_or((setting, ""));
    let (section, name) = (key.split('.').next().unwrap_or_default(), key.rsplit('.').next().unwrap_or_default());
    // `ext::COMMAND` is a remote that runs a command.
    !value.starts_with("ext::")
        && INERT_SETTINGS
            .split_whitespace()
            .filter_map(|inert| inert.split_once('.'))
            .any(|inert| inert == (section, name) || inert == (section, "*"))
}

impl Orders {
    pub fn find(tree: &Tree) -> Self {
        let mut orders = Self::default();
        let inside =
            |path: PathBuf| Some(path.canonicalize().unwrap_or(path).strip_prefix(&tree.root).ok()?.to_owned());
        for (path, state) in tree.inside(Path::new("")) {
            let Some(order) = classify(path, state, tree) else { continue };
            let absolute = tree.root.join(path);
            if state.kind == Kind::Link && order != Order::Pointer {
                orders.aliases.extend(inside(absolute));
            } else if order == Order::Settings {
                let text = std::fs::read(&absolute)
                    .ok()
                    .filter(|text| String::from_utf8_lossy(text).to_lowercase().contains("hookspath"));
                let all = text.and_then(|text| settings(&text)).unwrap_or_default();
                let hooks = all.iter().filter_map(|setting| setting.strip_prefix("core.hookspath\n"));
                orders.aliases.extend(hooks.filter_map(|hooks| inside(absolute.parent()?.parent()?.join(hooks))));
            }
            orders.paths.push(path.into());
            orders.accepted.insert((path.file_name().unwrap_or_default().into(), state.hash));
        }
        orders.aliases.retain(|alias| !alias.as_os_str().is_empty());
        orders.paths.extend(orders.aliases.clone());
        orders
    }

    pub fn paths(&self) -> &[PathBuf] {
        &self.paths
    }
}

impl Snapshots {
    /// Takes the changes to standing orders out of `changes` and out of the workspace.
    pub fn hold(&mut self, changes: &mut Vec<Change>) -> Result<Vec<Proposal>> {
        let new_folders: HashSet<_> =
            changes.iter().filter(|change| change.before.is_none()).map(|change| change.path.clone()).collect();
        let held: Vec<_> = changes.extract_if(.., |change| self.gives_orders(change, &new_folders)).collect();
        for change in &held {
            self.tree.current(&self.db, &self.folder, &change.path)?;
            self.db.execute(
                "INSERT OR REPLACE INTO held VALUES (?, ?, ?)",
                params![bytes(&change.path), change.before, change.after],
            )?;
        }
        self.apply_all(&held.iter().map(Change::reversed).collect::<Vec<_>>())?;
        if !held.is_empty()
            || changes
                .iter()
                .any(|change| change.after.is_some_and(|state| classify(&change.path, state, &self.tree).is_some()))
        {
            self.orders = Orders::find(&self.tree);
        }
        Ok(held.into_iter().map(|change| self.proposal(change)).collect())
    }

    fn gives_orders(&self, change: &Change, new_folders: &HashSet<PathBuf>) -> bool {
        let (path, Some(state)) = (&change.path, change.after.filter(|state| !state.is_folder()).or(change.before))
        else {
            return false;
        };
        let is_alias = !state.is_folder() && self.orders.aliases.iter().any(|alias| path.starts_with(alias));
        let Some(order) = classify(path, state, &self.tree).or(is_alias.then_some(Order::Hook)) else { return false };
        let is_root = |folder: &Path| folder.as_os_str().is_empty();
        let is_known = change.before.is_none()
            && self.orders.accepted.contains(&(path.file_name().unwrap_or_default().into(), state.hash));
        let owner = path.ancestors().skip(1).find(|folder| !is_reserved(folder)).unwrap_or(path);
        let text = |state: Option<State>| {
            state.map_or(Some(Vec::new()), |state| {
                contents::small(&self.db, &state.hash).ok()?.filter(|_| state.kind == Kind::File)
            })
        };
        match (order, change.after) {
            // Removing one matters only where the folder that it governs stays.
            (Order::Instructions | Order::Hook, None) => {
                let governed = crate::undo::repository(path).unwrap_or(owner);
                is_root(governed) || self.tree.state(governed).is_some()
            }
            (_, None) => false,
            // A project that was moved, copied or cloned into a new folder brings its own.
            (order, _) if new_folders.contains(owner) && (is_known || order == Order::Instructions) => false,
            (Order::Settings, after) => {
                match [change.before, after].map(|state| text(state).and_then(|text| settings(&text))) {
                    [Some(before), Some(after)] => !after.difference(&before).all(|setting| is_inert(setting)),
                    _ => true,
                }
            }
            (Order::Pointer, after) => {
                !text(after).map(|text| String::from_utf8_lossy(&text).into_owned()).is_some_and(|target| {
                    target.trim() == "../.."
                        || target.split_once(".git/").is_some_and(|(_, rest)| {
                            !rest.contains("..") && (rest.starts_with("modules/") || rest.starts_with("worktrees/"))
                        })
                })
            }
            _ => true,
        }
    }

    fn proposal(&self, change: Change) -> Proposal {
        let [before, after] = [change.before, change.after].map(|state| {
            let Some(state) = state.filter(State::has_content) else { return String::new() };
            match contents::small(&self.db, &state.hash)
                .ok()
                .flatten()
                .map(|text| String::from_utf8_lossy(&text).into_owned())
            {
                Some(target) if state.kind == Kind::Link => format!("(a link to {target})\n"),
                Some(text) => text,
                None => "(too large to show)\n".into(),
            }
        });
        Proposal { change, before, after }
    }

    /// The held changes whose files are still as they were.
    pub fn held(&self) -> Result<Vec<Proposal>> {
        let mut proposals = Vec::new();
        for change in self.select_changes("SELECT path, before, after FROM held", [])? {
            if self.tree.current(&self.db, &self.folder, &change.path)? == change.before {
                proposals.push(self.proposal(change));
            }
        }
        Ok(proposals)
    }

    /// Makes held changes, or drops them.
    pub fn settle(&mut self, changes: &[Change], accepted: bool) -> Result<()> {
        if accepted && !changes.is_empty() {
            self.apply_all(changes)?;
            self.orders = Orders::find(&self.tree);
        }
        changes.iter().try_for_each(|change| {
            Ok(self.db.execute("DELETE FROM held WHERE path = ?", [bytes(&change.path)]).map(drop)?)
        })
    }

    /// Applies `changes` as part of the task, if there is one.
    fn apply_all(&mut self, changes: &[Change]) -> Result<()> {
        if let Some((_, error)) = self.apply(changes).pop() {
            return Err(error);
        }
        if let Some(task) = self.task.filter(|_| !changes.is_empty()) {
            self.tree.reread(
                &self.db,
                &self.folder,
                changes.iter().map(|change| (change.path.clone(), false)).collect(),
                true,
            )?;
            self.book(task, changes)?;
        }
        Ok(())
    }
}
