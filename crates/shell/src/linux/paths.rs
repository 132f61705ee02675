//! The file operations that a policy allows and Landlock cannot express: new entries in a folder
//! that also holds protected ones, and changes to a file's attributes.

use std::ffi::OsString;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use libc::{AT_FDCWD, c_int, c_long};
use rustix::fs::{AtFlags, FileType, Mode, OFlags, RenameFlags};
use rustix::io::Errno;

use super::broker::{Answer, Broker, Caller};
use super::{checked, pin};
use crate::files::{open_real, resolve, split};
use crate::{Level, Policy};

/// A list of system calls, and those that only x86-64 has besides.
macro_rules! calls {
    ($($call:ident)* ; $($old:ident)*) => { &[$(libc::$call,)* $(#[cfg(target_arch = "x86_64")] libc::$old,)*] };
}

pub const ENTRY_CALLS: &[c_long] = calls!(SYS_openat SYS_mknodat SYS_mkdirat SYS_unlinkat SYS_renameat SYS_renameat2 SYS_symlinkat SYS_linkat;
    SYS_open SYS_creat SYS_mkdir SYS_unlink SYS_rmdir SYS_rename SYS_symlink SYS_link);
pub const ATTRIBUTE_CALLS: &[c_long] =
    calls!(SYS_fchmod SYS_fchmodat SYS_fchown SYS_fchownat SYS_utimensat; SYS_chmod SYS_chown SYS_lchown);
pub const UNSUPPORTED_CALLS: &[c_long] = calls!(SYS_setxattr SYS_lsetxattr SYS_fsetxattr SYS_removexattr SYS_lremovexattr SYS_fremovexattr;
    SYS_utime SYS_utimes SYS_futimesat);

/// The writable paths that hold something protected, or do not exist yet.
pub fn beyond_landlock(policy: &Policy) -> Vec<PathBuf> {
    let writable = policy.rules.iter().filter(|(_, level)| **level == Level::Write).map(|(path, _)| path);
    writable.filter(|path| !path.is_dir() || policy.is_stricter_inside(path, Level::Write)).cloned().collect()
}

/// A descriptor, and the argument that points to a path relative to it, if any.
type Place = (c_int, Option<usize>);

enum Operation {
    Open(Place, c_int, u32),
    MakeFolder(Place, u32),
    MakeNode(Place, u32),
    Remove(Place, c_int),
    Rename(Place, Place, u32),
    Link(Place, Place),
    /// The target is in the first argument.
    Symlink(Place),
    /// With the call's `AT_` flags.
    Set(Place, c_int, Attribute),
}

enum Attribute {
    Mode(u32),
    Owner(u32, u32),
    /// The argument that points to them.
    Times(usize),
}

impl Caller {
    fn operation(&self) -> Option<Operation> {
        use Attribute::*;
        use Operation::*;
        let (int, unsigned) = (|at| self.int(at), |at| self.int(at) as u32);
        let (at, itself) = (|first: usize| (int(first), Some(first + 1)), (int(0), None));
        #[cfg(target_arch = "x86_64")]
        let here = |path| (AT_FDCWD, Some(path));
        Some(match self.call {
            libc::SYS_openat => Open(at(0), int(2), unsigned(3)),
            libc::SYS_mkdirat => MakeFolder(at(0), unsigned(2)),
            libc::SYS_mknodat => MakeNode(at(0), unsigned(2)),
            libc::SYS_unlinkat => Remove(at(0), int(2)),
            libc::SYS_renameat => Rename(at(0), at(2), 0),
            libc::SYS_renameat2 => Rename(at(0), at(2), unsigned(4)),
            libc::SYS_symlinkat => Symlink(at(1)),
            libc::SYS_linkat => Link(at(0), at(2)),
            libc::SYS_fchmod => Set(itself, 0, Mode(unsigned(1))),
            libc::SYS_fchmodat => Set(at(0), 0, Mode(unsigned(2))),
            libc::SYS_fchown => Set(itself, 0, Owner(unsigned(1), unsigned(2))),
            libc::SYS_fchownat => Set(at(0), int(4), Owner(unsigned(2), unsigned(3))),
            libc::SYS_utimensat => Set(if self.arguments[1] == 0 { itself } else { at(0) }, int(3), Times(2)),
            #[cfg(target_arch = "x86_64")]
            old => match old {
                libc::SYS_open => Open(here(0), int(1), unsigned(2)),
                libc::SYS_creat => Open(here(0), libc::O_CREAT | libc::O_WRONLY | libc::O_TRUNC, unsigned(1)),
                libc::SYS_mkdir => MakeFolder(here(0), unsigned(1)),
                libc::SYS_unlink => Remove(here(0), 0),
                libc::SYS_rmdir => Remove(here(0), libc::AT_REMOVEDIR),
                libc::SYS_rename => Rename(here(0), here(1), 0),
                libc::SYS_symlink => Symlink(here(1)),
                libc::SYS_link => Link(here(0), here(1)),
                libc::SYS_chmod => Set(here(0), 0, Mode(unsigned(1))),
                libc::SYS_chown => Set(here(0), 0, Owner(unsigned(1), unsigned(2))),
                libc::SYS_lchown => Set(here(0), libc::AT_SYMLINK_NOFOLLOW, Owner(unsigned(1), unsigned(2))),
                _ => return None,
            },
            #[cfg(not(target_arch = "x86_64"))]
            _ => return None,
        })
    }

    /// `path` as the warden must write it to mean what the caller means.
    pub fn path(&self, folder: c_int, path: &Path) -> io::Result<PathBuf> {
        Ok(match path.strip_prefix("/proc/self") {
            Ok(inside) => self.proc("").join(inside),
            Err(_) if path.is_absolute() => path.into(),
            Err(_) if folder == AT_FDCWD => self.proc("cwd").read_link()?.join(path),
            Err(_) => self.proc(&format!("fd/{folder}")).read_link()?.join(path),
        })
    }

    /// `None` if it names no entry of a folder, as `.` does not.
    fn entry_path(&self, (folder, path): Place) -> Option<PathBuf> {
        let given = self.string(path?).ok()?;
        let last = given.as_os_str().as_bytes().rsplit(|byte| *byte == b'/').find(|part| !part.is_empty())?;
        self.path(folder, &given).ok().filter(|_| last != b".")
    }

    fn mode(&self, mode: u32) -> io::Result<Mode> {
        Ok(Mode::from_raw_mode(mode & !self.status("Umask:", 8)?))
    }
}

/// A name in a folder that the policy lets the command write.
struct Entry {
    folder: OwnedFd,
    name: OsString,
    real: PathBuf,
    brokered: bool,
}

impl Broker {
    pub fn touch(&self, caller: &Caller) -> io::Result<Answer> {
        let entry = |place| self.entry(&caller.entry_path(place)?);
        let brokered = |place| entry(place).filter(|entry| entry.brokered);
        let pair = |from, to| entry(from).zip(entry(to)).filter(|(from, to)| from.brokered || to.brokered);
        let done = match caller.operation().ok_or(Errno::NOSYS)? {
            Operation::Set(place, flags, attribute) => return self.set(caller, place, flags, attribute),
            Operation::Open(place, flags, mode) => {
                let follows = flags & (libc::O_NOFOLLOW | libc::O_EXCL) == 0;
                let target = brokered(place).and_then(|at| {
                    if follows && at.real.is_symlink() { self.entry(&resolve(&at.real).ok()?) } else { Some(at) }
                });
                return target.map_or(Ok(Answer::LeaveToKernel), |at| open(&at, flags, caller.mode(mode)?));
            }
            Operation::MakeNode(place, mode) => {
                let (is_pipe, mode) = (FileType::from_raw_mode(mode) == FileType::Fifo, caller.mode(mode)?);
                brokered(place)
                    .filter(|_| is_pipe)
                    .map(|at| rustix::fs::mknodat(at.folder, at.name, FileType::Fifo, mode, 0))
            }
            Operation::MakeFolder(place, mode) => {
                let mode = caller.mode(mode)?;
                brokered(place).map(|at| rustix::fs::mkdirat(at.folder, at.name, mode))
            }
            Operation::Remove(place, flags) => brokered(place)
                .map(|at| rustix::fs::unlinkat(at.folder, at.name, AtFlags::from_bits_retain(flags as u32))),
            Operation::Symlink(place) => {
                let target = caller.string(0)?;
                brokered(place).map(|at| rustix::fs::symlinkat(target, at.folder, at.name))
            }
            Operation::Link(from, to) => pair(from, to)
                .map(|(from, to)| rustix::fs::linkat(from.folder, from.name, to.folder, to.name, AtFlags::empty())),
            Operation::Rename(from, to, flags) => {
                let flags = RenameFlags::from_bits_retain(flags) & (RenameFlags::NOREPLACE | RenameFlags::EXCHANGE);
                pair(from, to)
                    .map(|(from, to)| rustix::fs::renameat_with(from.folder, from.name, to.folder, to.name, flags))
            }
        };
        Ok(done.transpose()?.map_or(Answer::LeaveToKernel, |()| Answer::Done))
    }

    fn entry(&self, path: &Path) -> Option<Entry> {
        let (parent, name) = split(path).ok()?;
        let parent = parent.canonicalize().ok()?;
        let real = parent.join(name);
        // A folder that holds something protected cannot be moved out from under its rule.
        if self.policy.level(&real) != Level::Write
            || self.policy.is_stricter_inside(&real, Level::Write)
            || real.starts_with("/proc")
        {
            return None;
        }
        let brokered = self.brokered.iter().any(|root| real.starts_with(root));
        Some(Entry { folder: open_real(&parent, OFlags::PATH).ok()?, name: name.into(), real, brokered })
    }

    fn set(&self, caller: &Caller, (folder, path): Place, flags: c_int, attribute: Attribute) -> io::Result<Answer> {
        let file = match path.map(|path| caller.string(path)).transpose()?.filter(|path| !path.as_os_str().is_empty()) {
            None => {
                rustix::fs::open(caller.proc(&format!("fd/{folder}")), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?
            }
            Some(path) => {
                let path = caller.path(folder, &path)?;
                match split(&path).ok().filter(|_| flags & libc::AT_SYMLINK_NOFOLLOW != 0) {
                    Some((parent, name)) => open_real(&resolve(parent)?.join(name), OFlags::PATH | OFlags::NOFOLLOW)?,
                    None => open_real(&resolve(&path)?, OFlags::PATH)?,
                }
            }
        };
        let pinned = pin(&file);
        // Pipes, sockets and files that were never linked belong to no path.
        let real = std::fs::read_link(&pinned)?;
        if real.is_absolute() && self.policy.level(&real) != Level::Write && rustix::fs::fstat(&file)?.st_nlink > 0 {
            return Err(Errno::ACCESS.into());
        }
        let (file, empty) = (file.as_raw_fd(), c"".as_ptr());
        match attribute {
            Attribute::Mode(mode) => rustix::fs::chmod(pinned, Mode::from_raw_mode(mode))?,
            Attribute::Owner(user, group) => {
                // SAFETY: the path is a valid, empty string.
                checked(unsafe { libc::fchownat(file, empty, user, group, libc::AT_EMPTY_PATH) }.into())?;
            }
            Attribute::Times(argument) => {
                const SIZE: usize = size_of::<[libc::timespec; 2]>();
                let given = (caller.arguments[argument] != 0).then(|| caller.bytes(argument, SIZE)).transpose()?;
                let times = given.map(<[u8; SIZE]>::try_from).transpose().map_err(|_| Errno::FAULT)?;
                let times = times.as_ref().map_or(std::ptr::null(), |times| times.as_ptr());
                // SAFETY: `times` is null or points to two times, which the kernel copies at any alignment.
                checked(unsafe { libc::syscall(libc::SYS_utimensat, file, empty, times, libc::AT_EMPTY_PATH) })?;
            }
        }
        Ok(Answer::Done)
    }
}

/// Only regular files: anything else could block the broker, or lead elsewhere.
fn open(entry: &Entry, flags: c_int, mode: Mode) -> io::Result<Answer> {
    let flags = OFlags::from_bits_retain(flags as u32);
    let found = rustix::fs::statat(&entry.folder, &entry.name, AtFlags::SYMLINK_NOFOLLOW);
    if flags.intersects(OFlags::PATH | OFlags::DIRECTORY)
        || found.is_ok_and(|found| FileType::from_raw_mode(found.st_mode) != FileType::RegularFile)
    {
        return Ok(Answer::LeaveToKernel);
    }
    let file = rustix::fs::openat(&entry.folder, &entry.name, flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, mode)?;
    Ok(Answer::Opened(file, flags.contains(OFlags::CLOEXEC)))
}
