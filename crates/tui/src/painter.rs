//! Frames as escape sequences. The cursor is never asked for: the live area is found again by counting rows.

use std::fmt::Write;

use crate::line::Line;

/// What is to be drawn.
#[derive(Default)]
pub struct Frame {
    /// Written once, above the live rows.
    pub finished: Vec<Line>,
    /// Each fits the width.
    pub live: Vec<Line>,
    /// The caret's row among them, and its column. An input method shows its unfinished syllable there.
    pub cursor: (usize, usize),
}

pub struct Painter {
    has_colour: bool,
    live: Vec<Line>,
    cursor: (usize, usize),
}

impl Painter {
    pub fn new(has_colour: bool) -> Self {
        Self { has_colour, live: Vec::new(), cursor: (0, 0) }
    }

    /// The live area is gone from the screen.
    pub fn forget(&mut self) {
        *self = Self::new(self.has_colour);
    }

    fn write(&self, line: &Line, out: &mut String) {
        for (text, style) in &line.spans {
            let style = if self.has_colour { *style } else { style.fg_color(None) };
            let _ = write!(out, "{style}{text}{style:#}");
        }
    }

    pub fn paint(&mut self, Frame { finished, live, cursor }: Frame, columns: usize) -> String {
        if finished.is_empty() && (&live, cursor) == (&self.live, self.cursor) {
            return String::new();
        }
        // A terminal that has become narrower has wrapped the old rows anew.
        let above = self.live.iter().take(self.cursor.0).map(|line| line.width().div_ceil(columns).max(1));
        let up = |rows: usize| if rows == 0 { String::new() } else { format!("\x1b[{rows}A") };
        // All is shown at once where the terminal can. Erasing from the first column would have tmux save the screen.
        let mut out =
            format!("\x1b[?2026h\r{}\x1b[2K\x1b[C\x1b[J\r", up(above.sum::<usize>() + self.cursor.1 / columns));
        for line in &finished {
            self.write(line, &mut out);
            out += "\r\n";
        }
        // If the terminal takes an emoji for wider than it is, the row must still be one row.
        out += "\x1b[?7l";
        for (at, line) in live.iter().enumerate() {
            out += if at > 0 { "\r\n" } else { "" };
            self.write(line, &mut out);
        }
        let _ = write!(out, "\x1b[?7h{}\x1b[{}G\x1b[?2026l", up(live.len().saturating_sub(cursor.0 + 1)), cursor.1 + 1);
        (self.live, self.cursor) = (live, cursor);
        out
    }
}
