//! The system calls that a command may not make, and those that the broker makes for it.

use std::io;
use std::os::fd::{FromRawFd, OwnedFd};

use libc::{c_int, c_long, sock_filter};

use super::{Means, checked, paths};
use crate::Policy;

#[cfg(target_arch = "x86_64")]
const ARCHITECTURE: u32 = 0xc000_003e;
#[cfg(target_arch = "aarch64")]
const ARCHITECTURE: u32 = 0xc000_00b7;

const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
const ASK: u32 = libc::SECCOMP_RET_USER_NOTIF;
/// Calls from `fchmodat2` up are answered as on an older kernel, because some change a file's
/// attributes where Landlock does not look. This also shuts out the x32 numbers.
const FIRST_UNKNOWN: u32 = 452;

const fn refuse(errno: c_int) -> u32 {
    libc::SECCOMP_RET_ERRNO | errno as u32
}

/// A test that the low half of an argument, under a mask, has a value.
type Test = (u32, u32, c_int);

const fn is(argument: u32, value: c_int) -> Test {
    (argument, u32::MAX, value)
}

const fn has(argument: u32, flag: c_int) -> Test {
    (argument, flag as u32, flag)
}

const fn socket_type(kind: c_int) -> Test {
    (1, 0xf, kind)
}

/// A classic BPF program in which the first rule that matches decides.
struct Filter(Vec<sock_filter>);

impl Filter {
    fn new() -> Self {
        let mut filter = Self(Vec::new());
        filter.load(4);
        filter.jump(libc::BPF_JEQ, ARCHITECTURE, 1, 0);
        filter.give(refuse(libc::ENOSYS));
        filter.load(0);
        filter.jump(libc::BPF_JGE, FIRST_UNKNOWN, 0, 1);
        filter.give(refuse(libc::ENOSYS));
        filter
    }

    fn push(&mut self, code: u32, k: u32) {
        self.0.push(sock_filter { code: code as u16, jt: 0, jf: 0, k });
    }

    /// Loads a word of `struct seccomp_data`.
    fn load(&mut self, offset: u32) {
        self.push(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset);
    }

    fn give(&mut self, action: u32) {
        self.push(libc::BPF_RET, action);
    }

    fn jump(&mut self, comparison: u32, k: u32, jt: usize, jf: usize) {
        self.0.push(sock_filter { code: (libc::BPF_JMP | comparison) as u16, jt: jt as u8, jf: jf as u8, k });
    }

    /// The call's number is loaded before and after each rule.
    fn rule(&mut self, call: c_long, tests: &[Test], action: u32) {
        self.jump(libc::BPF_JEQ, call as u32, 0, 3 * tests.len() + 1 + usize::from(!tests.is_empty()));
        for (done, (argument, mask, value)) in tests.iter().enumerate() {
            self.load(16 + 8 * argument);
            self.push(libc::BPF_ALU | libc::BPF_AND, *mask);
            self.jump(libc::BPF_JEQ, *value as u32, 0, 3 * (tests.len() - done - 1) + 1);
        }
        self.give(action);
        if !tests.is_empty() {
            self.load(0);
        }
    }

    fn all(&mut self, calls: &[c_long], action: u32) {
        calls.iter().for_each(|call| self.rule(*call, &[], action));
    }

    /// Binds the calling thread. With `listen`, gives the descriptor on which the broker is asked.
    fn install(mut self, listen: bool) -> io::Result<Option<OwnedFd>> {
        self.give(ALLOW);
        let program = libc::sock_fprog { len: self.0.len() as u16, filter: self.0.as_mut_ptr() };
        let install = |flags: libc::c_ulong| {
            // SAFETY: `program` points to `self.0`, which outlives the call.
            checked(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &program) })
        };
        if !listen {
            return install(0).map(|_| None);
        }
        // From Linux 5.19, a signal need not restart a call that the broker has already made.
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        let listener = install(flags | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV).or_else(|_| install(flags))?;
        // SAFETY: the call has just returned this descriptor, and nothing else owns it.
        Ok(Some(unsafe { OwnedFd::from_raw_fd(listener as c_int) }))
    }
}

/// Whether filters work here, and whether the warden can be asked and can read the caller's memory.
pub fn probe() -> (bool, bool) {
    let works = |listen| std::thread::spawn(move || Filter::new().install(listen).is_ok()).join().unwrap_or(false);
    let tracing = std::fs::read_to_string("/proc/sys/kernel/yama/ptrace_scope").unwrap_or_default();
    let broker = !matches!(tracing.trim(), "2" | "3") && works(true);
    (broker || works(false), broker)
}

/// `brokered` says that the policy allows writes that Landlock cannot express.
pub fn restrict(policy: &Policy, means: Means, brokered: bool) -> io::Result<Option<OwnedFd>> {
    use libc::*;
    let mut filter = Filter::new();
    // io_uring makes calls that no filter sees.
    filter.all(&[SYS_io_uring_setup], refuse(ENOSYS));
    let keys_and_mounts =
        [SYS_keyctl, SYS_add_key, SYS_request_key, SYS_open_by_handle_at, SYS_open_tree, SYS_mount_setattr, SYS_fsopen];
    filter.all(&keys_and_mounts, refuse(EPERM));
    filter.all(&[SYS_bpf, SYS_userfaultfd], refuse(EPERM));
    filter.rule(SYS_ioctl, &[is(1, TIOCSTI as c_int)], refuse(EPERM));
    sockets(&mut filter, policy, means);
    if !means.namespaces {
        let warden = std::process::id() as c_int;
        [warden, -warden, -1].into_iter().for_each(|target| filter.rule(SYS_kill, &[is(0, target)], refuse(EPERM)));
        filter.all(&[SYS_shmget, SYS_shmat, SYS_shmctl, SYS_msgget, SYS_msgsnd, SYS_msgrcv, SYS_msgctl], refuse(EPERM));
    }
    if means.broker && (brokered || !means.namespaces) {
        // Landlock does not cover a file's attributes, and here no read-only mount does.
        filter.all(paths::ATTRIBUTE_CALLS, ASK);
        filter.all(paths::UNSUPPORTED_CALLS, refuse(EOPNOTSUPP));
        filter.rule(SYS_ioctl, &[is(1, FS_IOC_SETFLAGS as c_int)], refuse(EOPNOTSUPP));
    }
    if means.broker && brokered {
        filter.rule(SYS_openat, &[has(2, O_DIRECTORY)], ALLOW);
        filter.all(paths::ENTRY_CALLS, ASK);
        filter.all(&[SYS_openat2], refuse(ENOSYS));
    }
    filter.install(means.broker)
}

fn sockets(filter: &mut Filter, policy: &Policy, means: Means) {
    use libc::*;
    let mut socket = |tests: &[Test], allowed: bool| {
        filter.rule(
            SYS_socket,
            tests,
            if allowed {
                ALLOW
            } else if means.broker {
                ASK
            } else {
                refuse(EACCES)
            },
        );
    };
    socket(&[is(0, AF_NETLINK), is(2, NETLINK_ROUTE)], true);
    // A datagram names its target in each message, which the broker does not see.
    for kind in [SOCK_STREAM, SOCK_SEQPACKET] {
        socket(&[is(0, AF_UNIX), socket_type(kind)], policy.localhost || means.sockets);
    }
    socket(&[is(0, AF_UNIX)], policy.localhost);
    for family in [AF_INET, AF_INET6] {
        for protocol in [0, IPPROTO_TCP] {
            socket(
                &[is(0, family), socket_type(SOCK_STREAM), is(2, protocol)],
                means.sockets || policy.network || policy.localhost,
            );
        }
        socket(&[is(0, family), socket_type(SOCK_DGRAM)], policy.network);
    }
    filter.all(&[SYS_socket], refuse(EAFNOSUPPORT));
    if !policy.localhost && means.landlock < 9 {
        // Even one of a pair can send anywhere, and only from this version does Landlock look.
        filter.rule(SYS_socketpair, &[socket_type(SOCK_DGRAM)], refuse(EACCES));
    }
    if means.sockets {
        filter.all(&[SYS_connect, SYS_listen], ASK);
        // TCP Fast Open connects by sending.
        for (call, flags) in [(SYS_sendto, 3), (SYS_sendmsg, 2), (SYS_sendmmsg, 3)] {
            filter.rule(call, &[has(flags, MSG_FASTOPEN)], refuse(EOPNOTSUPP));
        }
    }
}
