//! A program in a pseudo-terminal, and the screen that an emulator makes of its output.

use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::OFlags;
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

pub struct Terminal {
    master: File,
    pub child: Child,
    pub emulator: vt100::Parser,
    /// All that the program has written.
    pub written: Vec<u8>,
}

impl Terminal {
    /// `ahead` is typed before it starts.
    pub fn start(mut command: Command, ahead: &str) -> Self {
        let mut master =
            File::from(pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap());
        pty::grantpt(&master).and_then(|()| pty::unlockpt(&master)).unwrap();
        tcsetwinsize(&master, Winsize { ws_row: 60, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
        let name = pty::ptsname(&master, Vec::new()).unwrap();
        let open =
            || File::from(rustix::fs::open(&name, OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC, 0.into()).unwrap());
        command.env("TERM", "xterm-256color").stdin(open()).stdout(open()).stderr(open());
        master.write_all(ahead.as_bytes()).unwrap();
        // SAFETY: this makes two system calls and allocates nothing.
        unsafe {
            command.pre_exec(|| {
                Ok(rustix::process::setsid().and_then(|_| rustix::process::ioctl_tiocsctty(std::io::stdin()))?)
            })
        };
        let emulator = vt100::Parser::new(60.try_into().unwrap(), 100.try_into().unwrap(), 0);
        Self { master, child: command.spawn().unwrap(), emulator, written: Vec::new() }
    }

    /// Takes what comes within `patience`, and says if anything did.
    pub fn read(&mut self, patience: Duration) -> bool {
        let (mut buffer, mut ready) = ([0; 1 << 16], [PollFd::new(&self.master, PollFlags::IN)]);
        let is_ready = poll(&mut ready, Some(&patience.try_into().unwrap())).unwrap() > 0;
        let Some(length @ 1..) = is_ready.then(|| self.master.read(&mut buffer).ok()).flatten() else { return false };
        self.emulator.process(&buffer[..length]);
        self.written.extend(&buffer[..length]);
        // Other programs wait for these answers, as a terminal would give them.
        for (asked, answer) in [
            ("\x1b[6n", "\x1b[1;1R"),
            ("\x1b]10;?", "\x1b]10;rgb:ff/ff/ff\x07"),
            ("\x1b]11;?", "\x1b]11;rgb:00/00/00\x07"),
            ("\x1b[c", "\x1b[?62c"),
        ] {
            String::from_utf8_lossy(&buffer[..length]).contains(asked).then(|| self.send(answer));
        }
        true
    }

    pub fn screen(&self) -> String {
        self.emulator.screen().contents()
    }

    pub fn until_screen(&mut self, what: &str, holds: impl Fn(&str) -> bool) {
        let started = Instant::now();
        let last = |written: &[u8], mark: &[u8]| written.windows(mark.len()).rposition(|part| part == mark);
        // A terminal shows nothing of a frame until it is whole.
        while last(&self.written, b"\x1b[?2026h") > last(&self.written, b"\x1b[?2026l") || !holds(&self.screen()) {
            assert!(started.elapsed() < Duration::from_secs(30), "no {what:?} in:\n{}", self.screen());
            self.read(Duration::from_millis(50));
        }
    }

    pub fn until(&mut self, text: &str) {
        self.until_screen(text, |screen| screen.contains(text));
    }

    pub fn send(&mut self, keys: &str) {
        self.master.write_all(keys.as_bytes()).unwrap();
    }

    /// After the time that a person takes to read a question.
    pub fn answer(&mut self, keys: &str) {
        std::thread::sleep(Duration::from_millis(900));
        self.send(keys);
    }

    pub fn resize(&mut self, columns: u16) {
        self.emulator.screen_mut().set_size(60.try_into().unwrap(), columns.try_into().unwrap());
        tcsetwinsize(&self.master, Winsize { ws_row: 60, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
    }

    /// Waits for the end, checks that the terminal is fit for a shell, and gives the exit code.
    pub fn finish(&mut self) -> Option<i32> {
        super::eventually("the exit", || !self.read(Duration::ZERO) && self.child.try_wait().unwrap().is_some());
        while self.read(Duration::ZERO) {}
        assert!(tcgetattr(&self.master).unwrap().local_modes.contains(LocalModes::ECHO | LocalModes::ICANON));
        assert!(!self.emulator.screen().bracketed_paste() && !self.emulator.screen().hide_cursor());
        self.child.wait().unwrap().code()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
