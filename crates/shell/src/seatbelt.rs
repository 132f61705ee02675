//! The macOS sandbox: a Seatbelt profile for `sandbox-exec`. It has never been run on a Mac.

use crate::{Level, Policy};

/// `sandbox-exec`'s arguments. Later rules win. Paths go in as parameters, so none can end a string.
fn arguments(policy: &Policy) -> Vec<String> {
    let (mut profile, mut arguments) =
        (include_str!("seatbelt.sb").to_owned(), vec![format!("-DDOTS={}/.", policy.home.display())]);
    for (number, (path, level)) in policy.rules.iter().enumerate() {
        arguments.push(format!("-DP{number}={}", path.display()));
        let (itself, tree) = (format!("(literal (param \"P{number}\"))"), format!("(subpath (param \"P{number}\"))"));
        profile += &match level {
            Level::Hidden => format!("(deny file-read-data file-write* {tree})\n"),
            Level::Read => format!("(allow file-read* {tree})\n(deny file-write* {tree})\n"),
            Level::Write if policy.home.starts_with(path) => {
                format!(
                    "(allow file-read* file-write* {tree})\n(deny file-write* {itself} (prefix (param \"DOTS\")))\n"
                )
            }
            Level::Write => format!("(allow file-read* file-write* {tree})\n(allow network* {tree})\n"),
        };
    }
    profile += include_str!("seatbelt-devices.sb");
    if policy.network {
        profile += include_str!("seatbelt-network.sb");
    }
    if policy.localhost {
        profile += "(allow network* (remote ip \"localhost:*\") (local ip \"localhost:*\") (remote unix-socket))\n";
    }
    arguments.extend(["-p".into(), profile, "--".into()]);
    arguments
}

#[cfg(target_os = "macos")]
pub(crate) mod platform {
    use std::io;
    use std::process::{Child, Command};

    use rustix::process::{Pid, Signal};

    use crate::Policy;
    use crate::variables::Variables;
    use crate::warden::Refused;
    use crate::wire::{Confinement, Order, Protection};

    const PROGRAM: &str = "/usr/bin/sandbox-exec";
    pub const RECEIVE_CLOSE_ON_EXEC: u32 = 0;

    /// The process groups that may still have members.
    static GROUPS: std::sync::Mutex<Vec<Pid>> = std::sync::Mutex::new(Vec::new());

    pub struct Sandbox;

    impl Sandbox {
        pub fn enter(_: Confinement) -> io::Result<(Self, i32)> {
            Ok((Self, std::process::id() as i32))
        }

        pub fn protection(&self) -> Protection {
            let gaps = [
                "The macOS sandbox is untried.",
                "A command needs the localhost grant to reach a server that another command started.",
                "A process that leaves its process group outlives the task.",
            ];
            let means = std::path::Path::new(PROGRAM).exists().then(|| "Seatbelt".into());
            Protection { means: means.into_iter().collect(), gaps: gaps.map(Into::into).into() }
        }

        pub fn spawn(&self, command: &mut Command, _: &Policy, _: &Variables, _: &Refused) -> io::Result<Child> {
            command.spawn()
        }
    }

    pub fn command_line(order: &Order) -> Vec<String> {
        let wrapper =
            order.policy.iter().flat_map(|policy| [PROGRAM.into()].into_iter().chain(super::arguments(policy)));
        wrapper.chain(order.argv.iter().cloned()).collect()
    }

    pub fn scratch_file(temp: &std::path::Path) -> io::Result<std::fs::File> {
        tempfile::tempfile_in(temp)
    }

    /// Here a process group stands for its members.
    pub fn descendants(command: Option<(Pid, &str)>) -> Vec<Pid> {
        let mut groups = prentice_core::lock(&GROUPS);
        let wanted = command.map(|(group, _)| group);
        let unseen = wanted.filter(|group| !groups.contains(group));
        groups.extend(unseen);
        groups.retain(|group| rustix::process::test_kill_process_group(*group).is_ok());
        groups.iter().copied().filter(|group| wanted.is_none_or(|wanted| wanted == *group)).collect()
    }

    pub fn signal(group: Pid, signal: Signal) -> bool {
        rustix::process::kill_process_group(group, signal).is_ok()
    }
}

#[cfg(test)]
mod tests {
    use prentice_core::environment::Access;

    use super::*;

    #[test]
    fn paths_stay_out_of_the_profile_and_keys_are_denied_after_the_workspace_is_allowed() {
        let home = std::path::Path::new("/Users/a\") (allow default)");
        let mut policy = Policy::new(home, &home.join(".prentice"));
        policy.allow(&Access::Write(home.into()));
        let arguments = arguments(&policy);
        let profile = &arguments[arguments.len() - 2];
        let rule = |suffix: &str| {
            let name =
                arguments.iter().find(|argument| argument.ends_with(suffix)).unwrap().split(['D', '=']).nth(1).unwrap();
            profile.find(&format!("\"{name}\"")).unwrap()
        };
        assert!(!profile.contains("allow default") && !profile.contains("remote ip"));
        assert!(rule("default)") < rule("/.ssh"));
    }
}
