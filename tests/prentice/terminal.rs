//! `run` in a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::Child;
use std::time::Duration;

use rustix::pty::{self, OpenptFlags};
use rustix::termios::{LocalModes, tcgetattr};
use serde_json::json;

use crate::support::*;

struct Terminal {
    master: File,
    child: Child,
    shown: Vec<u8>,
}

impl Terminal {
    fn run(world: &World, typed_ahead: &str) -> Self {
        let mut master =
            File::from(pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap());
        pty::grantpt(&master).and_then(|()| pty::unlockpt(&master)).unwrap();
        let name = pty::ptsname(&master, Vec::new()).unwrap();
        let open = || {
            File::from(
                rustix::fs::open(
                    &name,
                    rustix::fs::OFlags::RDWR | rustix::fs::OFlags::NOCTTY | rustix::fs::OFlags::CLOEXEC,
                    0.into(),
                )
                .unwrap(),
            )
        };
        let mut command = world.command(&["run", "the task"]);
        command.env("TERM", "xterm").stdin(open()).stdout(open()).stderr(open());
        master.write_all(typed_ahead.as_bytes()).unwrap();
        // SAFETY: this makes two system calls and allocates nothing.
        unsafe {
            command.pre_exec(|| {
                Ok(rustix::process::setsid().and_then(|_| rustix::process::ioctl_tiocsctty(std::io::stdin()))?)
            })
        };
        Self { master, child: command.spawn().unwrap(), shown: Vec::new() }
    }

    fn until(&mut self, text: &str) {
        while !String::from_utf8_lossy(&self.shown).contains(text) {
            let mut buffer = [0; 4096];
            let length = self
                .master
                .read(&mut buffer)
                .unwrap_or_else(|_| panic!("no {text:?} in {}", String::from_utf8_lossy(&self.shown)));
            self.shown.extend(&buffer[..length]);
        }
    }

    fn type_in(&mut self, keys: &str) {
        std::thread::sleep(Duration::from_millis(400));
        self.master.write_all(keys.as_bytes()).unwrap();
    }
}

#[test]
fn keys_typed_ahead_and_a_bare_enter_approve_nothing() {
    let world = World::new();
    world.server.script([call("code_run", json!({ "script": "touch ran", "access": "network" }))]);
    let mut terminal = Terminal::run(&world, "y\na\n\n");
    terminal.until("Allow the network?");
    terminal.type_in("\n");
    terminal.type_in("n\n");
    terminal.until("The user refused network");
    assert_eq!((terminal.child.wait().unwrap().code(), world.read("ran")), (Some(3), None));
}

#[test]
fn a_typed_line_steers_and_escape_sequences_are_shown_not_obeyed() {
    let world = World::new();
    world.server.script([
        bash(r"touch began; until [ -e go ]; do sleep 0.01; done; printf '\e]0;x\a'; echo x > /dev/tty"),
        say("\u{1b}]0;title\u{7} finished"),
    ]);
    let mut terminal = Terminal::run(&world, "");
    world.wait_for("began");
    terminal.type_in("한글\x7f국\n");
    terminal.until("next step");
    world.write("go", "");
    terminal.until("prentice undo");
    assert_eq!((terminal.child.wait().unwrap().code(), world.server.posts()[1].last()), (Some(0), "한국"));
    assert!(
        world.server.posts()[1].has("/dev/tty: No such device")
            && !String::from_utf8_lossy(&terminal.shown).contains("\u{1b}]")
    );
    assert!(tcgetattr(&terminal.master).unwrap().local_modes.contains(LocalModes::ECHO | LocalModes::ICANON));
}
