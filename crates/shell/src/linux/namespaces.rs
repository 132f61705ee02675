//! A process tree of the conversation's own, and each command's view of the file system.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::Path;

use rustix::fs::{CWD, OFlags};
use rustix::mount::{MountFlags, MountPropagationFlags, MoveMountFlags, OpenTreeFlags, mount};
use rustix::thread::UnshareFlags;

use super::checked;
use crate::files::open_real;
use crate::{Level, Policy};

fn unshare(flags: UnshareFlags) -> io::Result<()> {
    // SAFETY: the descriptor table, the one thing that is unsafe to unshare, stays shared.
    Ok(unsafe { rustix::thread::unshare_unsafe(flags) }?)
}

/// Returns as the first process of new namespaces, with its id outside them. When that process
/// ends, the kernel ends all the others.
pub fn enter() -> io::Result<i32> {
    let (user, group) = (rustix::process::geteuid(), rustix::process::getegid());
    let spaces = UnshareFlags::NEWPID | UnshareFlags::NEWNS | UnshareFlags::NEWIPC;
    // Root does without a user namespace if it can: inside one, other users' files are not its own.
    if unshare(spaces).is_err() {
        unshare(spaces | UnshareFlags::NEWUSER)?;
        std::fs::write("/proc/self/setgroups", "deny")?;
        std::fs::write("/proc/self/uid_map", format!("{0} {0} 1", user.as_raw()))?;
        std::fs::write("/proc/self/gid_map", format!("{0} {0} 1", group.as_raw()))?;
    }
    // SAFETY: this is a fork of a process with one thread. CLONE_PARENT makes the new process
    // Prentice's own child, so that this one need not stay to wait for it.
    if checked(unsafe { libc::syscall(libc::SYS_clone, libc::CLONE_PARENT | libc::SIGCHLD, 0, 0, 0, 0) })? != 0 {
        std::process::exit(0);
    }
    let outside = std::fs::read_link("/proc/self")?.to_string_lossy().parse().map_err(io::Error::other)?;
    rustix::mount::mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
    let inert = MountFlags::NOSUID | MountFlags::NODEV;
    mount("proc", "/proc", "proc", inert | MountFlags::NOEXEC, None)?;
    mount("tmpfs", "/dev/shm", "tmpfs", inert, None)?;
    mount("devpts", "/dev/pts", "devpts", MountFlags::NOSUID, c"newinstance,ptmxmode=0666")?;
    Ok(outside)
}

/// Gives this thread a view in which all is read-only but what `policy` lets it write, and what
/// `policy` hides is empty.
pub fn arrange_mounts(policy: &Policy) -> io::Result<()> {
    unshare(UnshareFlags::NEWNS | UnshareFlags::FS)?;
    let mut layers = Vec::new();
    for (path, level) in policy.rules.iter().filter(|(path, _)| path.parent().is_some()) {
        let Ok(place) = open_real(path, OFlags::PATH) else { continue };
        let is_folder = path.is_dir();
        let source = match level {
            Level::Hidden if path.parent().is_some_and(|parent| policy.level(parent) == Level::Hidden) => continue,
            Level::Hidden if is_folder => None,
            Level::Hidden => Some(open_real(Path::new("/dev/null"), OFlags::PATH)?),
            _ => Some(place),
        };
        let flags = OpenTreeFlags::OPEN_TREE_CLONE
            | OpenTreeFlags::OPEN_TREE_CLOEXEC
            | OpenTreeFlags::AT_RECURSIVE
            | OpenTreeFlags::AT_EMPTY_PATH;
        let tree = source.map(|source| rustix::mount::open_tree(source, "", flags)).transpose()?;
        if let Some(tree) = tree.as_ref().filter(|_| *level != Level::Write) {
            make_read_only(tree.as_fd())?;
        }
        layers.push((path, is_folder, tree));
    }
    if policy.level(Path::new("/")) != Level::Write {
        make_read_only(open_real(Path::new("/"), OFlags::PATH)?.as_fd())?;
    }
    for (path, is_folder, tree) in layers {
        if !path.exists() {
            // It lies inside a folder that has just been covered.
            std::fs::create_dir_all(if is_folder { path } else { path.parent().unwrap_or(path) })?;
            if !is_folder {
                std::fs::write(path, "")?;
            }
        }
        match tree {
            Some(tree) => rustix::mount::move_mount(tree, "", CWD, path, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?,
            None => mount("tmpfs", path, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=0111")?,
        }
    }
    Ok(())
}

fn make_read_only(tree: BorrowedFd<'_>) -> io::Result<()> {
    // `struct mount_attr`: the attributes to set, to clear, the propagation, and a user namespace.
    let attributes: [u64; 4] = [libc::MOUNT_ATTR_RDONLY, 0, 0, 0];
    let flags = libc::AT_EMPTY_PATH | libc::AT_RECURSIVE;
    // SAFETY: both pointers are valid for the call, and the size is that of `attributes`.
    checked(unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            tree.as_raw_fd(),
            c"".as_ptr(),
            flags,
            &attributes,
            size_of_val(&attributes),
        )
    })?;
    Ok(())
}
