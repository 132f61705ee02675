//! Other users and poorer kernels, as the binary would meet them.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

const NOBODY: u32 = 65534;
const BINARY: &str = env!("CARGO_BIN_EXE_prentice");

#[derive(Debug, Clone, Copy, Default)]
pub struct Machine {
    /// Run as `nobody`, which only root can arrange.
    pub as_nobody: bool,
    /// System calls that fail, as a container's profile makes them.
    pub without: &'static [libc::c_long],
}

impl Machine {
    /// With and without namespaces, as this user and, for root, as an ordinary one too.
    #[cfg(target_os = "linux")]
    pub fn all() -> Vec<Self> {
        let users = [false].into_iter().chain(rustix::process::geteuid().is_root().then_some(true));
        users.flat_map(|as_nobody| [&[][..], &[libc::SYS_unshare]].map(|without| Self { as_nobody, without })).collect()
    }

    /// `nobody` may have no right to the folders above the binary.
    pub fn binary(&self) -> PathBuf {
        static OPEN: LazyLock<File> = LazyLock::new(|| File::open(BINARY).unwrap());
        if self.as_nobody { format!("/proc/self/fd/{}", OPEN.as_raw_fd()).into() } else { BINARY.into() }
    }

    pub fn hand_over(&self, folder: &Path) {
        if self.as_nobody {
            assert!(Command::new("chown").args(["-Rh", "65534:65534"]).arg(folder).status().unwrap().success());
        }
    }

    pub fn apply(&self, command: &mut Command) {
        if self.as_nobody {
            command.uid(NOBODY).gid(NOBODY);
        }
        #[cfg(target_os = "linux")]
        if !self.without.is_empty() {
            let step = |code: u32, k: u32, jf: u8| libc::sock_filter { code: code as u16, jt: 0, jf, k };
            let refuse = step(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0);
            let mut filter = vec![step(libc::BPF_LD | libc::BPF_ABS, 0, 0)];
            filter.extend(
                self.without.iter().flat_map(|call| [step(libc::BPF_JMP | libc::BPF_JEQ, *call as u32, 1), refuse]),
            );
            filter.push(step(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0));
            let install = move || {
                rustix::thread::set_no_new_privs(true)?;
                let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
                // SAFETY: `program` points to `filter`, which outlives the call.
                match unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &program) } {
                    0 => Ok(()),
                    _ => Err(std::io::Error::last_os_error()),
                }
            };
            // SAFETY: `install` makes two system calls and allocates nothing.
            unsafe { command.pre_exec(install) };
        }
    }
}
