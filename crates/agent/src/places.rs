//! Where things are on disk.

use std::fs::{DirBuilder, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use prentice_core::environment::Access;
use prentice_shell::files::resolve;
use prentice_shell::{Level, Policy, Setup};

use crate::{Error, Result, cannot};

/// All are real paths.
#[derive(Clone)]
pub struct Places {
    /// Prentice's own folder.
    pub home: PathBuf,
    pub user_home: PathBuf,
    pub workspace: PathBuf,
}

impl Places {
    pub fn find() -> Result<Self> {
        let workspace = std::env::current_dir().map_err(cannot("use the current folder", Path::new("")))?;
        let user_home = std::env::home_dir().ok_or_else(|| Error::Failed("HOME is not set.".into()))?;
        let home = std::env::var_os("PRENTICE_HOME")
            .filter(|home| !home.is_empty())
            .map_or_else(|| user_home.join(".prentice"), Into::into);
        let real = |path: &Path| resolve(&workspace.join(path)).map_err(cannot("use", path));
        let (home, user_home) = (real(&home)?, real(&user_home)?);
        DirBuilder::new().recursive(true).mode(0o700).create(&home).map_err(cannot("make", &home))?;
        if home.metadata().is_ok_and(|found| found.permissions().mode() & 0o077 != 0)
            && !workspace.starts_with(&home)
            && !user_home.starts_with(&home)
        {
            // Someone else's folder stays as it is; `doctor` reports that.
            let _ = std::fs::set_permissions(&home, PermissionsExt::from_mode(0o700));
        }
        Ok(Self { home, user_home, workspace })
    }

    pub fn settings(&self) -> PathBuf {
        self.home.join("config.toml")
    }

    pub fn store(&self) -> PathBuf {
        self.home.join("prentice.db")
    }

    pub fn index(&self) -> PathBuf {
        self.home.join("search.db")
    }

    pub fn skills(&self) -> PathBuf {
        self.home.join("skills")
    }

    /// Where a conversation's long outputs are kept.
    pub fn outputs(&self, conversation: &str) -> PathBuf {
        self.home.join("outputs").join(conversation)
    }

    /// The workspace, and the folders above it as far as its repository's root.
    pub fn project(&self) -> Vec<&Path> {
        let depth = self.workspace.ancestors().position(|folder| folder.join(".git").exists()).unwrap_or(0);
        self.workspace.ancestors().take(depth + 1).collect()
    }

    /// `kind` is a folder of the home that has a folder for each workspace.
    fn of_workspace(&self, kind: &str) -> PathBuf {
        let name: String = blake3::hash(self.workspace.as_os_str().as_bytes()).to_hex().chars().take(16).collect();
        self.home.join(kind).join(name)
    }

    pub fn snapshots(&self) -> PathBuf {
        self.of_workspace("snapshots")
    }

    pub fn cache(&self) -> PathBuf {
        self.of_workspace("caches")
    }

    /// Reading everywhere but in key stores and Prentice's home, of which only the skills are open.
    pub fn reading(&self) -> Policy {
        let mut policy = Policy::new(&self.user_home, &self.home);
        self.skills().canonicalize().into_iter().for_each(|skills| policy.allow(&Access::Read(skills)));
        policy
    }

    /// The same, for a task.
    pub fn policy(&self) -> Result<Policy> {
        let policy = self.reading();
        if policy.level(&self.workspace) == Level::Hidden || self.workspace.starts_with(&self.home) {
            return Err(Error::Usage(format!(
                "{} holds keys or Prentice's own state, so it cannot be a workspace.",
                self.workspace.display()
            )));
        }
        Ok(policy)
    }

    /// The real path that a user or a model means by `path`.
    pub fn locate(&self, path: &Path) -> PathBuf {
        let path =
            path.strip_prefix("~").map_or_else(|_| self.workspace.join(path), |inside| self.user_home.join(inside));
        resolve(&path).unwrap_or(path)
    }

    pub fn pin(&self, access: &Access) -> Access {
        match access {
            Access::Read(path) => Access::Read(self.locate(path)),
            Access::Write(path) => Access::Write(self.locate(path)),
            other => other.clone(),
        }
    }

    /// Claims a conversation for this process, and gives it a temp folder.
    pub fn claim(&self, conversation: &str) -> Result<Claim> {
        let folder = self.home.join("tmp").join(conversation);
        let temp = folder.join("t");
        let lock = std::fs::create_dir_all(&temp).and_then(|()| File::open(&folder)).map_err(cannot("make", &temp))?;
        if matches!(lock.try_lock(), Err(std::fs::TryLockError::WouldBlock)) {
            return Err(Error::Failed(format!(
                "Conversation {conversation} is at work in another process. Wait for it, or start a new one."
            )));
        }
        let (outputs, stamp) = (self.outputs(conversation), prentice_snapshots::stamp(&self.snapshots()));
        Ok(Claim {
            setup: Setup { workspace: self.workspace.clone(), temp, outputs, stamp, secrets: Default::default() },
            folder,
            _lock: lock,
        })
    }
}

/// Dropping it removes the temp folder, and any that a killed task left more than a day ago.
pub struct Claim {
    pub setup: Setup,
    pub folder: PathBuf,
    _lock: File,
}

impl Drop for Claim {
    fn drop(&mut self) {
        let is_old = |path: &PathBuf| {
            path.metadata()
                .and_then(|found| found.modified())
                .is_ok_and(|time| time.elapsed().is_ok_and(|age| age.as_secs() > 86_400))
        };
        let is_free = |path: &PathBuf| File::open(path).is_ok_and(|folder| folder.try_lock().is_ok());
        let others =
            self.folder.with_file_name("").read_dir().into_iter().flatten().flatten().map(|entry| entry.path());
        others
            .filter(is_old)
            .filter(is_free)
            .chain([self.folder.clone()])
            .for_each(|folder| drop(std::fs::remove_dir_all(folder)));
    }
}
