//! Holding the terminal, and giving it back in good order whatever happens.

use std::io::{self, Write};
use std::sync::Mutex;
use std::time::Instant;

use crossterm::terminal::{disable_raw_mode, enable_raw_mode};
use prentice_core::lock;

use crate::app::App;
use crate::painter::{Frame, Painter};

static PANIC: Mutex<String> = Mutex::new(String::new());

/// What another thread said as it panicked, if one did.
pub fn take_panic() -> String {
    std::mem::take(&mut lock(&PANIC))
}

pub struct Terminal {
    painter: Painter,
    pub drawn: Instant,
}

fn send(text: &str) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(text.as_bytes()).and_then(|()| out.flush())
}

/// With pastes marked, so that a line break in one sends nothing.
fn hold() -> io::Result<()> {
    enable_raw_mode().and_then(|()| send("\x1b[?2004h"))
}

fn release() {
    let _ = send("\x1b[?2026l\x1b[?2004l\x1b[?7h\x1b[0m");
    let _ = disable_raw_mode();
}

fn size() -> (usize, usize) {
    let size = rustix::termios::tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_col > 0 && size.ws_row > 0);
    size.map_or((80, 24), |size| (size.ws_col.into(), size.ws_row.into()))
}

impl Terminal {
    pub fn take() -> io::Result<Self> {
        let (report, own) = (std::panic::take_hook(), std::thread::current().id());
        // A panic in a conversation's thread ends only that, and its report would tear the screen.
        std::panic::set_hook(Box::new(move |panic| {
            if std::thread::current().id() == own {
                release();
                report(panic);
            } else {
                *lock(&PANIC) = format!("Please report this: it {panic}");
            }
        }));
        let has_colour = std::env::var_os("NO_COLOR").is_none_or(|set| set.is_empty());
        hold().map(|()| Self { painter: Painter::new(has_colour), drawn: Instant::now() })
    }

    pub fn draw(&mut self, app: &mut App<'_>) -> io::Result<()> {
        let (columns, rows) = size();
        self.drawn = Instant::now();
        send(&self.painter.paint(app.frame(columns, rows), columns))
    }

    pub fn clear(&mut self) -> io::Result<()> {
        self.painter.forget();
        send("\x1b[H\x1b[2J")
    }

    /// To another program, for as long as `work` takes.
    pub fn lend<T>(&mut self, work: impl FnOnce() -> T) -> io::Result<T> {
        send(&self.painter.paint(Frame::default(), size().0))?;
        release();
        let result = work();
        hold().map(|()| result)
    }

    /// Writes what is left, and removes the live area.
    pub fn leave(mut self, app: &mut App<'_>) {
        app.settle();
        let (columns, rows) = size();
        while send(
            &self.painter.paint(Frame { finished: app.frame(columns, rows).finished, ..Frame::default() }, columns),
        )
        .is_ok()
            && app.has_more()
        {}
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        release();
    }
}

pub fn suspend() {
    let _ = rustix::process::kill_current_process_group(rustix::process::Signal::TSTP);
}

/// `draft` after the user's editor has had it.
pub fn edit(draft: &str) -> io::Result<String> {
    let file = tempfile::Builder::new().prefix("prentice-").suffix(".md").tempfile()?;
    std::fs::write(&file, draft)?;
    let status = std::process::Command::new("sh")
        .args(["-c", r#"eval "${VISUAL:-${EDITOR:-vi}}" '"$0"'"#])
        .arg(file.path())
        .status()?;
    if !status.success() {
        return Err(io::Error::other(format!("it ended with {status}; set VISUAL or EDITOR")));
    }
    io::read_to_string(prentice_core::text::text_reader(std::fs::File::open(&file)?))
}
