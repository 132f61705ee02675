//! A policy as Landlock rules.
//!
//! Landlock can only allow, and a rule covers all that is below it. A folder with an exception
//! inside is therefore allowed entry by entry.

use std::io;
use std::path::Path;

use landlock::{
    ABI, Access, AccessFs, AccessNet, BitFlags, PathBeneath, Ruleset, RulesetAttr, RulesetCreated, RulesetCreatedAttr,
    RulesetStatus, Scope,
};
use rustix::fs::OFlags;

use super::Means;
use crate::files::{entries, open_real};
use crate::{Level, Policy};

const DEVICES: [&str; 6] = ["/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/tty"];

pub fn version() -> i64 {
    // SAFETY: with the flag LANDLOCK_CREATE_RULESET_VERSION, the call reads no memory.
    unsafe { libc::syscall(libc::SYS_landlock_create_ruleset, 0, 0, 1) }.max(0)
}

/// Applied to the warden, so that its commands can signal each other and nothing else.
pub fn keep_signals_inside() -> io::Result<()> {
    if version() < 6 {
        return Ok(());
    }
    let confine = || {
        // Any layer forbids moving files between folders unless it allows that in so many words.
        let mut rules = Ruleset::default().scope(Scope::Signal)?.handle_access(AccessFs::Refer)?.create()?;
        allow(&mut rules, Path::new("/"), AccessFs::Refer.into())?;
        rules.restrict_self()
    };
    confine().map(drop).map_err(io::Error::other)
}

pub fn restrict(policy: &Policy, means: Means) -> io::Result<()> {
    match apply(policy, means).map_err(io::Error::other)? {
        RulesetStatus::NotEnforced => Err(io::Error::other("Landlock did not take effect")),
        _ => Ok(()),
    }
}

fn apply(policy: &Policy, means: Means) -> Result<RulesetStatus, landlock::RulesetError> {
    let all = AccessFs::from_all(ABI::V5);
    let mut ruleset = Ruleset::default().handle_access(all)?;
    if means.sockets {
        // The broker makes every connection that is allowed, so the command itself needs none.
        ruleset = ruleset.handle_access(AccessNet::ConnectTcp)?;
    }
    if !policy.localhost {
        ruleset = ruleset.handle_access(AccessFs::ResolveUnix)?.scope(Scope::AbstractUnixSocket)?;
    }
    let mut rules = ruleset.create()?;
    allow(&mut rules, Path::new("/"), AccessFs::ReadDir.into())?;
    let terminals = ["/dev/ptmx", "/dev/pts"].iter().filter(|_| means.namespaces);
    for device in DEVICES.iter().chain(terminals) {
        allow(
            &mut rules,
            Path::new(device),
            AccessFs::ReadFile | AccessFs::WriteFile | AccessFs::Truncate | AccessFs::IoctlDev,
        )?;
    }
    // Root could read any key from the raw disk. With namespaces, mounts have hidden the rest already.
    let mut readable = policy.clone();
    readable.rules.retain(|_, level| !(means.namespaces && *level == Level::Hidden));
    readable.rules.entry("/dev".into()).or_insert(Level::Hidden);
    let mut writable = policy.clone();
    writable.rules.entry("/dev".into()).or_insert(Level::Hidden);
    for (path, level) in policy.rules.iter().filter(|(_, level)| **level != Level::Hidden) {
        carve(&mut rules, &readable, path, Level::Read, AccessFs::from_read(ABI::V5))?;
        if *level == Level::Write {
            carve(&mut rules, &writable, path, Level::Write, all & !(AccessFs::MakeChar | AccessFs::MakeBlock))?;
        }
    }
    Ok(rules.restrict_self()?.ruleset)
}

/// Allows as much of `path` as the policy holds at `level`.
fn carve(
    rules: &mut RulesetCreated,
    policy: &Policy,
    path: &Path,
    level: Level,
    rights: BitFlags<AccessFs>,
) -> Result<(), landlock::RulesetError> {
    if policy.level(path) < level {
        Ok(())
    } else if policy.is_stricter_inside(path, level) {
        entries(path).try_for_each(|entry| carve(rules, policy, &entry, level, rights))
    } else {
        allow(rules, path, rights)
    }
}

/// A path that is missing, or is reached through a symbolic link, gets no rule.
fn allow(rules: &mut RulesetCreated, path: &Path, rights: BitFlags<AccessFs>) -> Result<(), landlock::RulesetError> {
    if let Ok(place) = open_real(path, OFlags::PATH) {
        rules.add_rule(PathBeneath::new(place, rights))?;
    }
    Ok(())
}
