//! What the user types while a task runs.

use std::fs::File;
use std::io::{IsTerminal, Read};
use std::os::fd::AsFd;
use std::time::Instant;

use rustix::termios::{self, LocalModes, OptionalActions, SpecialCodeIndex, Termios};
use tokio::sync::mpsc;

pub enum Key {
    Char(char),
    Enter,
    Backspace,
    ClearLine,
}

/// Holds the terminal without echo, so that the live line can show what is typed. Dropping it restores the terminal.
pub struct Keyboard {
    terminal: File,
    saved: Termios,
    /// Each with when it was read.
    pub keys: mpsc::UnboundedReceiver<(Instant, Key)>,
}

impl Keyboard {
    /// `None` unless this process is in the foreground of a terminal. With `echo`, the terminal goes on showing what is typed.
    pub fn open(echo: bool) -> Option<Self> {
        let terminal = match std::io::stdin() {
            input if input.is_terminal() => File::from(input.as_fd().try_clone_to_owned().ok()?),
            _ => File::open("/dev/tty").ok().filter(|_| std::io::stderr().is_terminal())?,
        };
        if termios::tcgetpgrp(&terminal).is_ok_and(|group| group != rustix::process::getpgrp()) {
            return None;
        }
        let (saved, mut reader) = (termios::tcgetattr(&terminal).ok()?, terminal.try_clone().ok()?);
        let mut quiet = saved.clone();
        if !echo {
            quiet.local_modes -= LocalModes::ECHO | LocalModes::ICANON;
            quiet.special_codes[SpecialCodeIndex::VMIN] = 1;
        }
        // What was typed ahead was meant for the shell, not for the task.
        termios::tcsetattr(&terminal, OptionalActions::Flush, &quiet).ok()?;
        let (sender, keys) = mpsc::unbounded_channel();
        std::thread::spawn(move || {
            let (mut buffer, mut pending) = ([0; 4096], Vec::new());
            while let Ok(length @ 1..) = reader.read(&mut buffer) {
                pending.extend(&buffer[..length]);
                let unfinished = pending.utf8_chunks().last().map_or(0, |chunk| chunk.invalid().len());
                let whole: Vec<_> = pending.drain(..pending.len() - unfinished).collect();
                let text = String::from_utf8_lossy(&whole).replace("\x1bO", "\x1b[");
                console::strip_ansi_codes(&text)
                    .chars()
                    .filter_map(key)
                    .for_each(|key| drop(sender.send((Instant::now(), key))));
            }
        });
        Some(Self { terminal, saved, keys })
    }
}

fn key(c: char) -> Option<Key> {
    match c {
        '\n' | '\r' => Some(Key::Enter),
        '\x7f' | '\x08' => Some(Key::Backspace),
        '\x15' => Some(Key::ClearLine),
        _ => (!c.is_control()).then_some(Key::Char(c)),
    }
}

impl Drop for Keyboard {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(&self.terminal, OptionalActions::Now, &self.saved);
    }
}
