//! The helper process that is the parent of a conversation's commands.
//!
//! It is Prentice's own program under another name. When its control socket closes, which the
//! kernel sees to even after `kill -9`, it ends every process below it.

use std::collections::HashMap;
use std::io::{self, IoSliceMut, Read, Seek, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use prentice_core::environment::Access;
use prentice_core::lock;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};
use rustix::process::{Pid, Signal, WaitOptions};

use crate::platform::{self, Sandbox};
use crate::wire::{self, Confinement, Exit, Order, Ready, Setup};

pub(crate) const NAME: &str = "sandbox-warden";
/// Marks a command's processes, so that one that leaves its process group is still found.
const MARK: &str = "PRENTICE_PROCESS";
const GRACE: Duration = Duration::from_millis(200);

pub(crate) type Refused = Arc<Mutex<Vec<Access>>>;

/// Never returns in a process that was started as a warden. Call it first in `main`.
pub fn serve_if_asked() {
    if std::env::args_os().next().is_some_and(|name| name == NAME) {
        std::process::exit(i32::from(serve().is_err()));
    }
}

struct Warden {
    setup: Setup,
    sandbox: Sandbox,
    /// Who waits for each command. Held while one starts, so that the reaper cannot miss it.
    waiting: Mutex<HashMap<Pid, Sender<Signalled>>>,
    started: Condvar,
}

enum Signalled {
    Exited(i32),
    Stop,
}

fn serve() -> io::Result<()> {
    let control = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    // Without a terminal, no command can open /dev/tty, and no key press signals one.
    rustix::process::setsid()?;
    let (setup, confinement): (Setup, Confinement) = wire::receive(&control)?;
    let (sandbox, pid) = Sandbox::enter(confinement)?;
    wire::send(&control, &Ready { pid, protection: sandbox.protection() })?;
    let warden = &Warden { setup, sandbox, waiting: Mutex::default(), started: Condvar::new() };
    thread::scope(|scope| {
        scope.spawn(|| warden.reap());
        for (number, (socket, output)) in std::iter::from_fn(|| accept(&control)).enumerate() {
            scope.spawn(move || warden.attend(number, &socket, output));
        }
        // Holding the lock keeps any more from starting.
        let waiting = lock(&warden.waiting);
        waiting.keys().for_each(|group| _ = rustix::process::kill_process_group(*group, Signal::KILL));
        end(|| platform::descendants(None));
        let _ = std::fs::write(&warden.setup.stamp, ".");
        std::process::exit(0)
    })
}

fn accept(control: &UnixStream) -> Option<(UnixStream, OwnedFd)> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
    let mut attached = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::from_bits_retain(platform::RECEIVE_CLOSE_ON_EXEC);
    rustix::io::retry_on_intr(|| rustix::net::recvmsg(control, &mut [IoSliceMut::new(&mut [0])], &mut attached, flags))
        .ok()?;
    let Some(RecvAncillaryMessage::ScmRights(descriptors)) = attached.drain().next() else { return None };
    let mut descriptors =
        descriptors.inspect(|descriptor| _ = rustix::io::fcntl_setfd(descriptor, rustix::io::FdFlags::CLOEXEC));
    Some((descriptors.next()?.into(), descriptors.next()?))
}

/// Signals the processes that `find` lists until it lists none.
fn end(find: impl Fn() -> Vec<Pid>) {
    let signal = |signal| find().into_iter().filter(|pid| platform::signal(*pid, signal)).count();
    let started = Instant::now();
    signal(Signal::TERM);
    while if started.elapsed() < GRACE {
        !find().is_empty()
    } else {
        signal(Signal::KILL) > 0 && started.elapsed() < GRACE * 20
    } {
        thread::sleep(Duration::from_millis(2));
    }
}

impl Warden {
    /// Collects commands and the orphans that they leave.
    fn reap(&self) {
        loop {
            match rustix::process::wait(WaitOptions::empty()) {
                Ok(Some((pid, status))) => {
                    let code = status.exit_status().or(status.terminating_signal().map(|signal| 128 + signal));
                    if let Some(waiter) = lock(&self.waiting).remove(&pid) {
                        let _ = waiter.send(Signalled::Exited(code.unwrap_or(-1)));
                    }
                }
                _ => drop(self.started.wait_while(lock(&self.waiting), |waiting| waiting.is_empty())),
            }
        }
    }

    fn attend(&self, number: usize, mut socket: &UnixStream, output: OwnedFd) {
        let (sender, signals) = mpsc::channel();
        let refused = Refused::default();
        let group = match self.start(number, socket, output, sender.clone(), &refused) {
            Ok(pid) => pid,
            Err(error) => return drop(wire::send(socket, &Err::<Exit, _>(error.to_string()))),
        };
        let mark = format!("{MARK}={number}");
        let members = || platform::descendants(Some((group, &mark)));
        thread::scope(|scope| {
            scope.spawn(move || {
                let _ = socket.read(&mut [0]);
                sender.send(Signalled::Stop)
            });
            let mut patience = Duration::MAX;
            loop {
                match signals.recv_timeout(patience) {
                    Ok(Signalled::Stop) => end(members),
                    Ok(Signalled::Exited(code)) => {
                        let exit = Exit { code, lingers: !members().is_empty(), refused: lock(&refused).clone() };
                        if wire::send(socket, &Ok::<_, String>(&exit)).is_err() {
                            end(members);
                        }
                        patience = Duration::from_millis(if exit.lingers { 10 } else { 0 });
                    }
                    Err(RecvTimeoutError::Timeout) if !members().is_empty() => patience = (patience * 2).min(GRACE),
                    Err(_) => break,
                }
            }
            let _ = socket.shutdown(std::net::Shutdown::Both);
        });
    }

    fn start(
        &self,
        number: usize,
        socket: &UnixStream,
        output: OwnedFd,
        waiter: Sender<Signalled>,
        refused: &Refused,
    ) -> io::Result<Pid> {
        let order: Order = wire::receive(socket)?;
        let mut input = platform::scratch_file(&self.setup.temp)?;
        input.write_all(order.input.as_bytes())?;
        input.rewind()?;
        let argv = platform::command_line(&order);
        let (program, arguments) = argv.split_first().ok_or(io::ErrorKind::InvalidInput)?;
        let mut command = Command::new(program);
        command.args(arguments).env_clear().envs(&order.variables).env(MARK, number.to_string());
        command
            .current_dir(&self.setup.workspace)
            .process_group(0)
            .stdin(input)
            .stderr(output.try_clone()?)
            .stdout(output);
        let mut waiting = lock(&self.waiting);
        let child = match &order.policy {
            Some(policy) => self.sandbox.spawn(&mut command, policy, &order.variables, refused),
            None => command.spawn(),
        };
        let pid =
            Pid::from_child(&child.map_err(|error| io::Error::other(format!("cannot start {program}: {error}")))?);
        waiting.insert(pid, waiter);
        self.started.notify_one();
        Ok(pid)
    }
}
