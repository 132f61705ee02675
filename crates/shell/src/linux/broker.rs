//! Answers the system calls that seccomp hands over.
//!
//! The broker never approves a call for the kernel to make, because the caller could change its
//! arguments in between. It makes the call itself, on its own copy of them. When it does step
//! aside, Landlock still decides.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use prentice_core::environment::Access;
use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;

use super::checked;
use super::sockets::Listeners;
use crate::Policy;
use crate::warden::Refused;

pub struct Broker {
    pub policy: Policy,
    /// The writable paths that Landlock cannot cover.
    pub brokered: Vec<PathBuf>,
    /// Loopback ports of proxies, which count as the network.
    pub proxies: Vec<u16>,
    pub listeners: Arc<Listeners>,
    pub refused: Refused,
}

pub enum Answer {
    Done,
    /// The call returns this descriptor, which closes on exec if so marked.
    Opened(OwnedFd, bool),
    LeaveToKernel,
}

/// A thread that waits in a system call.
pub struct Caller {
    pub call: libc::c_long,
    pub arguments: [u64; 6],
    pub thread: u32,
    id: u64,
    listener: Arc<OwnedFd>,
}

impl Broker {
    /// Returns when the command and all that it started have ended.
    pub fn serve(self, listener: OwnedFd) {
        let (broker, listener) = (Arc::new(self), Arc::new(listener));
        loop {
            let mut ready = [PollFd::new(&listener, PollFlags::IN)];
            if rustix::io::retry_on_intr(|| rustix::event::poll(&mut ready, None)).is_err()
                || !ready[0].revents().contains(PollFlags::IN)
            {
                return;
            }
            // SAFETY: all zeros is a valid notification, and is what the kernel asks to be given.
            let mut asked: libc::seccomp_notif = unsafe { std::mem::zeroed() };
            if control(&listener, libc::SECCOMP_IOCTL_NOTIF_RECV, &mut asked).is_err() {
                continue;
            }
            let caller = Caller {
                call: asked.data.nr.into(),
                arguments: asked.data.args,
                thread: asked.pid,
                id: asked.id,
                listener: listener.clone(),
            };
            match caller.call {
                libc::SYS_connect => {
                    // A connection can take minutes to fail.
                    let broker = broker.clone();
                    std::thread::spawn(move || caller.answer(broker.connect(&caller)));
                }
                libc::SYS_listen => caller.answer(broker.listen(&caller)),
                libc::SYS_socket if caller.int(0) == libc::AF_UNIX => caller.answer(Err(Errno::ACCESS.into())),
                libc::SYS_socket => caller.answer(Err(broker.refuse(Access::Network))),
                _ => caller.answer(broker.touch(&caller)),
            }
        }
    }

    /// Notes what the command lacks, so that the model can be told.
    pub fn refuse(&self, access: Access) -> io::Error {
        let mut refused = prentice_core::lock(&self.refused);
        if !refused.contains(&access) && refused.len() < 4 {
            refused.push(access);
        }
        Errno::ACCESS.into()
    }
}

fn control<T>(listener: &OwnedFd, request: libc::Ioctl, argument: &mut T) -> io::Result<i64> {
    // SAFETY: each caller passes the structure that its request reads or fills.
    checked(unsafe { libc::ioctl(listener.as_raw_fd(), request, std::ptr::from_mut(argument)) }.into())
}

impl Caller {
    pub fn int(&self, argument: usize) -> libc::c_int {
        self.arguments[argument] as libc::c_int
    }

    pub fn proc(&self, entry: &str) -> PathBuf {
        format!("/proc/{}/{entry}", self.thread).into()
    }

    /// A line of `/proc/PID/status`.
    pub fn status(&self, key: &str, radix: u32) -> io::Result<u32> {
        let status = std::fs::read(self.proc("status"))?;
        let status = String::from_utf8_lossy(&status);
        let value = status.lines().find_map(|line| u32::from_str_radix(line.strip_prefix(key)?.trim(), radix).ok());
        value.ok_or_else(|| Errno::SRCH.into())
    }

    /// Up to `length` bytes at the address in an argument; fewer if its memory ends first.
    pub fn bytes(&self, argument: usize, length: usize) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        let read =
            File::open(self.proc("mem"))?.read_at(&mut bytes, self.arguments[argument]).map_err(|_| Errno::FAULT)?;
        bytes.truncate(read);
        // If the caller has died, its id may be another process's by now.
        control(&self.listener, libc::SECCOMP_IOCTL_NOTIF_ID_VALID, &mut { self.id })?;
        Ok(bytes)
    }

    pub fn string(&self, argument: usize) -> io::Result<PathBuf> {
        let bytes = self.bytes(argument, libc::PATH_MAX as usize)?;
        Ok(OsStr::from_bytes(&bytes[..memchr::memchr(0, &bytes).ok_or(Errno::NAMETOOLONG)?]).into())
    }

    fn answer(&self, answer: io::Result<Answer>) {
        let result = answer.and_then(|answer| match answer {
            Answer::Done => Ok((0, 0)),
            Answer::LeaveToKernel => Ok((0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32)),
            Answer::Opened(file, close_on_exec) => {
                let newfd_flags = if close_on_exec { libc::O_CLOEXEC as u32 } else { 0 };
                let mut add = libc::seccomp_notif_addfd {
                    id: self.id,
                    flags: 0,
                    srcfd: file.as_raw_fd() as u32,
                    newfd: 0,
                    newfd_flags,
                };
                Ok((control(&self.listener, libc::SECCOMP_IOCTL_NOTIF_ADDFD, &mut add)?, 0))
            }
        });
        let error = result.as_ref().err().map_or(0, |error| -error.raw_os_error().unwrap_or(libc::EACCES));
        let (val, flags) = result.unwrap_or_default();
        let _ = control(
            &self.listener,
            libc::SECCOMP_IOCTL_NOTIF_SEND,
            &mut libc::seccomp_notif_resp { id: self.id, val, error, flags },
        );
    }
}
