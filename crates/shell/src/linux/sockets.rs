//! Which connections a command may make.
//!
//! Its own conversation's servers are always within reach. Any other on loopback or on a Unix
//! socket is one of this machine's services, and every other address is the network.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Mutex;

use prentice_core::environment::Access;
use prentice_core::lock;
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::net::sockopt::{socket_domain, socket_type};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketType};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags};

use super::broker::{Answer, Broker, Caller};
use super::{checked, pin};
use crate::Level;
use crate::files::open_real;
use crate::variables::Variables;

/// The sockets on which the conversation's commands have listened.
pub type Listeners = Mutex<HashSet<Listener>>;

#[derive(PartialEq, Eq, Hash)]
pub enum Listener {
    /// The socket's inode.
    Tcp(u64),
    /// The device and inode of the socket's file, and when that was made.
    File(u64, u64, Option<std::time::SystemTime>),
    Abstract(Vec<u8>),
}

impl Listener {
    fn file(path: &Path) -> io::Result<Self> {
        use std::os::unix::fs::MetadataExt;
        path.metadata().map(|found| Self::File(found.dev(), found.ino(), found.created().ok()))
    }
}

fn borrow(process: Pid, descriptor: i32) -> io::Result<OwnedFd> {
    Ok(rustix::process::pidfd_getfd(
        rustix::process::pidfd_open(process, PidfdFlags::empty())?,
        descriptor,
        PidfdGetfdFlags::empty(),
    )?)
}

pub fn probe() -> bool {
    borrow(rustix::process::getpid(), 0).is_ok()
}

pub fn proxy_ports(variables: &Variables) -> Vec<u16> {
    let proxies = variables
        .iter()
        .filter(|(name, _)| matches!(&*name.to_lowercase(), "http_proxy" | "https_proxy" | "all_proxy"));
    let local = proxies.filter(|(_, url)| ["127.0.0.1:", "localhost:", "[::1]:"].iter().any(|host| url.contains(host)));
    local.filter_map(|(_, url)| url.trim_end_matches('/').rsplit(':').next()?.parse().ok()).collect()
}

impl Caller {
    fn socket(&self) -> io::Result<OwnedFd> {
        borrow(Pid::from_raw(self.status("Tgid:", 10)? as i32).ok_or(Errno::SRCH)?, self.int(0))
    }
}

impl Broker {
    pub fn listen(&self, caller: &Caller) -> io::Result<Answer> {
        let socket = caller.socket()?;
        let listener = if socket_domain(&socket)? == AddressFamily::UNIX {
            let address = SocketAddrUnix::try_from(rustix::net::getsockname(&socket)?)?;
            match address.path_bytes() {
                Some(path) => {
                    // The name may lead to another's socket by now.
                    let real = caller.path(libc::AT_FDCWD, Path::new(OsStr::from_bytes(path)))?.canonicalize().ok();
                    let file = real
                        .filter(|real| self.policy.level(real) == Level::Write)
                        .map(|real| open_real(&real, OFlags::PATH));
                    file.transpose()?.and_then(|file| Listener::file(&pin(&file)).ok())
                }
                None => address.abstract_name().map(|name| Listener::Abstract(name.into())),
            }
        } else {
            let listener = Listener::Tcp(rustix::fs::fstat(&socket)?.st_ino);
            if !self.policy.network && !lock(&self.listeners).contains(&listener) {
                // A server that binds to every address is then still deaf to other machines.
                let (level, option) = (libc::SOL_SOCKET, libc::SO_BINDTODEVICE);
                // SAFETY: the pointer and the length are those of the literal.
                let bound = unsafe { libc::setsockopt(socket.as_raw_fd(), level, option, c"lo".as_ptr().cast(), 3) };
                checked(bound.into())?;
            }
            Some(listener)
        };
        lock(&self.listeners).extend(listener);
        rustix::net::listen(&socket, caller.int(1))?;
        Ok(Answer::Done)
    }

    pub fn connect(&self, caller: &Caller) -> io::Result<Answer> {
        let socket = caller.socket()?;
        let address =
            caller.bytes(1, (caller.arguments[2] as u32 as usize).min(size_of::<libc::sockaddr_storage>()))?;
        let (family, rest) = address.split_first_chunk().ok_or(Errno::INVAL)?;
        match (i32::from(u16::from_ne_bytes(*family)), rest) {
            (libc::AF_UNIX, [0, name @ ..]) => self.may_reach(&Listener::Abstract(name.into()), true)?,
            (libc::AF_UNIX, path) => {
                let path = Path::new(OsStr::from_bytes(path.split(|byte| *byte == 0).next().unwrap_or_default()));
                // Going through a descriptor makes the file that is checked the file that is reached.
                let file = rustix::fs::open(
                    caller.path(libc::AT_FDCWD, path)?,
                    OFlags::PATH | OFlags::CLOEXEC,
                    Mode::empty(),
                )?;
                let pinned = pin(&file);
                // The C library tries these on its own, and does without them.
                let is_wanted =
                    !["/var/run/nscd", "/run/nscd", "/run/systemd"].iter().any(|folder| path.starts_with(folder));
                self.may_reach(&Listener::file(&pinned)?, is_wanted)?;
                rustix::net::connect(&socket, &SocketAddrUnix::new(pinned)?)?;
                return self.keep_if_ours(&socket);
            }
            // Only the network grant gives datagram sockets, and the resolver is often on loopback.
            _ if socket_type(&socket)? == SocketType::DGRAM => {}
            (libc::AF_INET, [high, low, ip @ ..]) => {
                self.may_dial(IpAddr::from(*ip.first_chunk::<4>().ok_or(Errno::INVAL)?), [*high, *low])?
            }
            (libc::AF_INET6, [high, low, _, _, _, _, ip @ ..]) => {
                self.may_dial(IpAddr::from(*ip.first_chunk::<16>().ok_or(Errno::INVAL)?), [*high, *low])?
            }
            (libc::AF_UNSPEC | libc::AF_NETLINK, _) => {}
            _ => return Err(Errno::AFNOSUPPORT.into()),
        }
        // SAFETY: the pointer and the length are those of `address`.
        checked(unsafe { libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as u32) }.into())?;
        if socket_domain(&socket)? == AddressFamily::UNIX { self.keep_if_ours(&socket) } else { Ok(Answer::Done) }
    }

    /// A name can pass from our server to another's. The warden made every `listen` of ours, so it is the peer.
    fn keep_if_ours(&self, socket: &OwnedFd) -> io::Result<Answer> {
        // rustix cannot give the process id 0, which is that of a peer outside the namespace.
        let (mut peer, mut size) = (libc::ucred { pid: 0, uid: 0, gid: 0 }, size_of::<libc::ucred>() as u32);
        // SAFETY: `peer` is the structure that this option fills, and `size` is its size.
        unsafe {
            libc::getsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_PEERCRED, (&raw mut peer).cast(), &mut size)
        };
        if self.policy.localhost || peer.pid == std::process::id() as i32 {
            return Ok(Answer::Done);
        }
        rustix::net::shutdown(socket, rustix::net::Shutdown::Both)?;
        Err(self.refuse(Access::Localhost))
    }

    fn may_reach(&self, listener: &Listener, tell: bool) -> io::Result<()> {
        match self.policy.localhost || lock(&self.listeners).contains(listener) {
            true => Ok(()),
            false if tell => Err(self.refuse(Access::Localhost)),
            false => Err(Errno::ACCESS.into()),
        }
    }

    fn may_dial(&self, ip: IpAddr, port: [u8; 2]) -> io::Result<()> {
        let (ip, port) = (ip.to_canonical(), u16::from_be_bytes(port));
        if !ip.is_loopback() && !ip.is_unspecified() {
            return if self.policy.network { Ok(()) } else { Err(self.refuse(Access::Network)) };
        } else if self.policy.localhost || self.proxies.contains(&port) {
            return Ok(());
        }
        // All that listen on the port must be ours: ours could sit on 127.0.0.2 beside another's.
        let listening = listening_on(port);
        listening.iter().try_for_each(|inode| self.may_reach(&Listener::Tcp(*inode), true))?;
        if listening.is_empty() { Err(Errno::CONNREFUSED.into()) } else { Ok(()) }
    }
}

/// The inodes of the TCP sockets that listen on `port`.
fn listening_on(port: u16) -> Vec<u64> {
    const LISTEN: &str = "0A";
    let tables = ["/proc/net/tcp", "/proc/net/tcp6"].map(|table| std::fs::read_to_string(table).unwrap_or_default());
    let suffix = format!(":{port:04X}");
    let inode = |line: &str| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [_, local, _, LISTEN, _, _, _, _, _, inode, ..] if local.ends_with(&suffix) => inode.parse().ok(),
        _ => None,
    };
    tables.iter().flat_map(|table| table.lines()).filter_map(inode).collect()
}
