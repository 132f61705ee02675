//! The Linux sandbox, in layers.
//!
//! Landlock holds what is read and written. Namespaces, where allowed, also hide key stores and
//! other processes. Seccomp closes the other ways out, and hands the calls that no static rule can
//! decide to the [`broker`].

mod broker;
mod landlock;
mod namespaces;
mod paths;
mod seccomp;
mod sockets;

use std::io;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::sync::Arc;

use rustix::process::{DumpableBehavior, Pid, Signal};
use rustix::thread::{CapabilitySet, CapabilitySets};

use crate::files::entries;
use crate::variables::Variables;
use crate::warden::Refused;
use crate::wire::{Confinement, Order, Protection};
use crate::{Level, Policy};

pub const RECEIVE_CLOSE_ON_EXEC: u32 = libc::MSG_CMSG_CLOEXEC as u32;

/// What the kernel lets this process use.
#[derive(Debug, Clone, Copy, Default)]
struct Means {
    namespaces: bool,
    /// Its ABI version; 0 if there is none, or no seccomp.
    landlock: i64,
    /// System calls can be handed to the warden.
    broker: bool,
    /// The warden can also take hold of a command's socket.
    sockets: bool,
}

pub struct Sandbox {
    means: Means,
    listeners: Arc<sockets::Listeners>,
}

impl Sandbox {
    /// Makes this process the warden. With namespaces it returns in another process, whose id it gives.
    pub fn enter(confinement: Confinement) -> io::Result<(Self, i32)> {
        let namespaces = confinement == Confinement::WithNamespaces;
        let pid = if namespaces { namespaces::enter()? } else { std::process::id() as i32 };
        rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
        rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
        rustix::thread::set_name(c"sandbox-warden")?;
        let mut means = Means { namespaces, ..Means::default() };
        if confinement != Confinement::None && rustix::thread::set_no_new_privs(true).is_ok() {
            let (filters, broker) = seccomp::probe();
            means = Means {
                namespaces,
                landlock: if filters { landlock::version() } else { 0 },
                broker,
                sockets: broker && sockets::probe(),
            };
            if !namespaces {
                landlock::keep_signals_inside()?;
            }
        }
        Ok((Self { means, listeners: Arc::default() }, pid))
    }

    pub fn protection(&self) -> Protection {
        let Means { namespaces, landlock, broker, sockets } = self.means;
        if landlock == 0 {
            let gap = "This kernel offers no Landlock or no seccomp. Use Linux 5.13 or later with `landlock` in its lsm= list.";
            return Protection { means: Vec::new(), gaps: vec![gap.into()] };
        }
        let keep = |items: &[(bool, &str)]| items.iter().filter(|item| item.0).map(|item| item.1.to_owned()).collect();
        let means = keep(&[(namespaces, "namespaces"), (true, &format!("Landlock {landlock}")), (true, "seccomp")]);
        let gaps = keep(&[
            (
                !namespaces,
                "Without user namespaces, commands see the names of key files, though not their content, and the list of other processes; /dev/shm and new terminals need a grant. Allow user namespaces for this program (on Ubuntu, by an AppArmor profile with `userns,`).",
            ),
            (!namespaces && landlock < 6, "Commands can signal your other processes. Linux 6.12 mends that."),
            (!namespaces && landlock < 3, "Commands can truncate files outside the workspace. Linux 6.2 mends that."),
            (
                !namespaces && !broker,
                "Commands can change the mode and times of your files outside the workspace, because seccomp notifications are unavailable.",
            ),
            (
                !broker,
                "Commands cannot make new entries directly in the home folder, because seccomp notifications are unavailable.",
            ),
            (
                !sockets,
                "Commands get no sockets without a grant, even to reach each other, and `network` and `localhost` each allow both, because seccomp notifications or pidfd_getfd are unavailable. In Docker, add SYS_PTRACE.",
            ),
        ]);
        Protection { means, gaps }
    }

    /// Every layer binds only the thread that applies it, and that thread's children. So a thread
    /// confines itself, starts the command and ends, and the warden stays free.
    pub fn spawn(
        &self,
        command: &mut Command,
        policy: &Policy,
        variables: &Variables,
        refused: &Refused,
    ) -> io::Result<Child> {
        let means = self.means;
        if means.landlock == 0 {
            return Err(io::Error::other("this machine has no sandbox"));
        }
        let brokered = paths::beyond_landlock(policy);
        let mut visible = policy.clone();
        if means.namespaces {
            visible.rules.insert("/dev/shm".into(), Level::Write);
        }
        let (listener_sender, listener) = std::sync::mpsc::channel();
        let has_brokered = !brokered.is_empty();
        let broker = broker::Broker {
            policy: visible.clone(),
            brokered,
            proxies: sockets::proxy_ports(variables),
            listeners: self.listeners.clone(),
            refused: refused.clone(),
        };
        // The broker acts for the command, so it may do no more to files than the command could.
        std::thread::spawn(move || {
            drop_capabilities(CapabilitySet::SYS_PTRACE)
                .map(|()| listener.recv().map(|listener| broker.serve(listener)))
        });
        let confine = move || {
            if means.namespaces {
                namespaces::arrange_mounts(&visible)?;
            }
            landlock::restrict(&visible, means)?;
            drop_capabilities(CapabilitySet::empty())?;
            if let Some(listener) = seccomp::restrict(policy, means, has_brokered)? {
                listener_sender.send(listener).map_err(io::Error::other)?;
            }
            command.spawn()
        };
        std::thread::scope(|scope| scope.spawn(confine).join())
            .map_err(|_| io::Error::other("the sandbox could not be set up"))?
    }
}

/// Root keeps only its power over files, which Landlock bounds. No program can win more back.
fn drop_capabilities(except: CapabilitySet) -> io::Result<()> {
    let over_files = CapabilitySet::CHOWN | CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER;
    let wanted = if rustix::process::geteuid().is_root() { over_files | except } else { except };
    let kept = rustix::thread::capabilities(None)?.permitted & wanted;
    Ok(rustix::thread::set_capabilities(
        None,
        CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() },
    )?)
}

/// The result of a raw system call.
fn checked(result: libc::c_long) -> io::Result<libc::c_long> {
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// A path that leads to exactly the file that is open, whatever has been renamed since.
fn pin(file: &impl std::os::fd::AsRawFd) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

pub fn command_line(order: &Order) -> Vec<String> {
    order.argv.clone()
}

pub fn scratch_file(_: &Path) -> io::Result<std::fs::File> {
    Ok(rustix::fs::memfd_create("script", rustix::fs::MemfdFlags::CLOEXEC)?.into())
}

/// The live processes below the warden, or only those with a command's process group or mark.
pub fn descendants(command: Option<(Pid, &str)>) -> Vec<Pid> {
    let children = |process: &Path| -> Vec<PathBuf> {
        let lists =
            entries(&process.join("task")).filter_map(|thread| std::fs::read_to_string(thread.join("children")).ok());
        lists.collect::<String>().split_whitespace().map(|pid| Path::new("/proc").join(pid)).collect()
    };
    let mut found = Vec::new();
    let mut unseen: Vec<_> =
        children(Path::new("/proc/self")).into_iter().map(|child| (child, command.is_none())).collect();
    while let Some((process, inherited)) = unseen.pop() {
        let Some(pid) = process.file_name().and_then(|name| Pid::from_raw(name.to_str()?.parse().ok()?)) else {
            continue;
        };
        let read = |name| std::fs::read(process.join(name)).unwrap_or_default();
        let belongs = inherited
            || command.is_some_and(|(group, mark)| {
                rustix::process::getpgid(Some(pid)) == Ok(group)
                    || read("environ").split(|byte| *byte == 0).any(|entry| entry == mark.as_bytes())
            });
        let is_zombie = read("stat").rsplit(|byte| *byte == b')').next().is_some_and(|rest| rest.starts_with(b" Z"));
        found.extend((belongs && !is_zombie).then_some(pid));
        unseen.extend(children(&process).into_iter().map(|child| (child, belongs)));
    }
    found
}

pub fn signal(pid: Pid, signal: Signal) -> bool {
    rustix::process::kill_process(pid, signal).is_ok()
}
