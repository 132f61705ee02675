//! Prentice's side of a warden.

use std::io::{self, IoSlice, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use prentice_core::environment::Language;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags};
use rustix::process::{Pid, WaitOptions};

use crate::variables::{self, Variables};
use crate::wire::{self, Confinement, Order, Protection, Ready, Setup};
use crate::{Capture, Policy, Process, warden};

/// A bash script comes on standard input, so that it has no size limit and `pkill -f` never matches it.
const BASH: &str = r#"IFS= read -rd '' BASH_SCRIPT; exec </dev/null; eval "$BASH_SCRIPT""#;

/// On Linux this works even after an upgrade has replaced the program.
pub fn own_program() -> io::Result<std::path::PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() }
}

/// Dropping it ends every command that it started, and waits for that.
pub struct Shell {
    control: UnixStream,
    child: Child,
    ready: Option<Ready>,
    setup: Setup,
}

impl Shell {
    /// A shell whose commands each take a policy. [`Self::protection`] says if it can enforce one.
    pub fn confined(setup: &Setup) -> io::Result<Self> {
        // A failed attempt at namespaces cannot be undone from inside, so the second is a new process.
        Self::start(setup, Confinement::WithNamespaces).or_else(|_| Self::start(setup, Confinement::WithoutNamespaces))
    }

    pub fn bare(setup: &Setup) -> io::Result<Self> {
        Self::start(setup, Confinement::None)
    }

    fn start(setup: &Setup, confinement: Confinement) -> io::Result<Self> {
        let (control, theirs) = UnixStream::pair()?;
        let child = Command::new(own_program()?)
            .arg0(warden::NAME)
            .env_clear()
            .current_dir("/")
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let mut shell = Self { control, child, ready: None, setup: setup.clone() };
        wire::send(&shell.control, &(setup, confinement))?;
        let ready: Ready = wire::receive(&shell.control)?;
        if ready.pid != shell.child.id() as i32 {
            // The child has handed over to a sibling inside the namespaces.
            shell.child.wait()?;
        }
        shell.ready = Some(ready);
        Ok(shell)
    }

    /// Without namespaces, something else on the machine can kill a warden.
    pub fn is_alive(&self) -> bool {
        rustix::net::recv(&self.control, &mut [0], rustix::net::RecvFlags::DONTWAIT).is_err()
    }

    pub fn protection(&self) -> Protection {
        self.ready.as_ref().map(|ready| ready.protection.clone()).unwrap_or_default()
    }

    pub fn spawn(
        &self,
        language: Language,
        source: &str,
        mut variables: Variables,
        policy: Option<Policy>,
    ) -> io::Result<Process> {
        let (argv, input) = match language {
            Language::Bash => (["bash", "--norc", "-c", BASH].map(Into::into).into(), source.into()),
            Language::Python => {
                // multiprocessing and tracebacks need the script to be a file.
                let mut script = tempfile::Builder::new()
                    .prefix("script")
                    .suffix(".py")
                    .disable_cleanup(true)
                    .tempfile_in(&self.setup.temp)?;
                script.write_all(source.as_bytes())?;
                let imports =
                    [self.setup.workspace.display().to_string()].into_iter().chain(variables.remove("PYTHONPATH"));
                variables.insert("PYTHONPATH".into(), imports.collect::<Vec<_>>().join(":"));
                (vec!["python3".into(), script.path().display().to_string()], String::new())
            }
        };
        let (socket, their_socket) = UnixStream::pair()?;
        let (output, their_output) = io::pipe()?;
        let descriptors = [their_socket.as_fd(), their_output.as_fd()];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(2))];
        let mut attached = SendAncillaryBuffer::new(&mut space);
        attached.push(SendAncillaryMessage::ScmRights(&descriptors));
        rustix::net::sendmsg(&self.control, &[IoSlice::new(b".")], &mut attached, SendFlags::empty())?;
        drop((their_socket, their_output));
        let capture =
            Capture::encoded(self.setup.outputs.clone(), self.setup.secrets.sieve(), variables::encoding(&variables));
        wire::send(&socket, &Order { argv, input, variables, policy })?;
        Process::new(socket, output, capture)
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let _ = self.control.shutdown(std::net::Shutdown::Write);
        let _ = self.control.read(&mut [0]);
        match self.ready.as_ref().and_then(|ready| Pid::from_raw(ready.pid)) {
            Some(pid) => drop(rustix::process::waitpid(Some(pid), WaitOptions::empty())),
            None => drop(self.child.wait()),
        }
    }
}
