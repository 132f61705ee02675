//! Styled text, measured in cells. Whatever goes in is made inert, so nothing drawn can hold an escape sequence.

use std::ops::Range;

use anstyle::{AnsiColor, Style};
use unicode_segmentation::UnicodeSegmentation;
use unicode_width::UnicodeWidthStr;

use crate::words::inert;

// Only the terminal's own sixteen colours are used, so they suit a light theme and a dark one. None is
// combined with bold, which many terminals show in a brighter colour that a white ground swallows.
pub const PLAIN: Style = Style::new();
pub const BOLD: Style = PLAIN.bold();
pub const DIM: Style = PLAIN.dimmed();
pub const ACCENT: Style = AnsiColor::Cyan.on_default();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();
pub const WARNING: Style = AnsiColor::Yellow.on_default();
pub const MEMORY: Style = AnsiColor::Magenta.on_default();

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Line {
    pub spans: Vec<(String, Style)>,
    /// What stands before each row but the first, if it is wrapped.
    pub hang: (String, Style),
}

fn shown(text: &str) -> String {
    inert(text).replace('\t', "    ").replace('\n', " ")
}

/// The cells that `text` takes once it is shown.
pub fn width(text: &str) -> usize {
    match text.bytes().all(|byte| (b' '..=b'~').contains(&byte)) {
        true => text.len(),
        false => shown(text).graphemes(true).map(UnicodeWidthStr::width).sum(),
    }
}

/// The rows of a text that has no line break. They end after a space or between two Chinese characters, if they can.
pub fn rows(text: &str, first: usize, rest: usize) -> Vec<Range<usize>> {
    let (mut rows, mut start, mut used, mut chance) = (Vec::new(), 0, 0, None);
    for (at, grapheme) in text.grapheme_indices(true) {
        let cells = width(grapheme);
        if grapheme.starts_with(|c| matches!(c, '\u{3041}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}')) && at > start {
            chance = Some((at, used));
        }
        // A space may hang over the edge, but only one.
        while used + cells > if rows.is_empty() { first } else { rest } + usize::from(grapheme == " ") && at > start {
            let (end, before) = chance.take().unwrap_or((at, used));
            rows.push(start..end);
            (start, used) = (end, used - before);
        }
        used += cells;
        chance = if grapheme == " " { Some((at + 1, used)) } else { chance };
    }
    rows.push(start..text.len());
    rows
}

impl Line {
    pub fn of(text: &str, style: Style) -> Self {
        Self::default().with(text, style)
    }

    /// With a mark at its left, under whose end it wraps.
    pub fn led(mark: &str, style: Style) -> Self {
        Self { hang: (" ".repeat(width(mark)), PLAIN), ..Self::of(mark, style) }
    }

    pub fn with(mut self, text: &str, style: Style) -> Self {
        self.push(text, style);
        self
    }

    pub fn push(&mut self, text: &str, style: Style) {
        match self.spans.last_mut() {
            _ if text.is_empty() => {}
            Some((last, same)) if *same == style => *last += &shown(text),
            _ => self.spans.push((shown(text), style)),
        }
    }

    pub fn then(mut self, other: Self) -> Self {
        self.spans.extend(other.spans);
        self
    }

    pub fn text(&self) -> String {
        self.spans.iter().map(|(text, _)| text.as_str()).collect()
    }

    pub fn width(&self) -> usize {
        self.spans.iter().map(|(text, _)| width(text)).sum()
    }

    /// The bytes of `range`. `from` is a span at or before them and where that begins, and is moved on to them.
    fn part(&self, range: Range<usize>, from: &mut (usize, usize)) -> Self {
        let mut part = Self::default();
        for (text, style) in self.spans.iter().skip(from.0) {
            let [start, end] = [range.start, range.end].map(|at| at.saturating_sub(from.1).min(text.len()));
            part.spans.extend(text.get(start..end).filter(|text| !text.is_empty()).map(|text| (text.into(), *style)));
            if end < text.len() {
                break;
            }
            *from = (from.0 + 1, from.1 + text.len());
        }
        part
    }

    pub fn wrap(&self, room: usize) -> Vec<Self> {
        let (text, hang) = (self.text(), Some(&self.hang).filter(|(hang, _)| width(hang) * 2 <= room));
        let indent = hang.map_or_else(Self::default, |(hang, style)| Self::of(hang, *style));
        let from = &mut (0, 0);
        let row = |(at, row): (usize, Range<usize>)| {
            let end = row.start + text.get(row.clone()).unwrap_or_default().trim_end_matches(' ').len();
            if at == 0 { self.part(0..end, from) } else { indent.clone().then(self.part(row.start..end, from)) }
        };
        rows(&text, room, room - indent.width()).into_iter().enumerate().map(row).collect()
    }

    /// With an ellipsis if it does not fit.
    pub fn cut(self, room: usize) -> Self {
        if self.width() <= room {
            return self;
        }
        let (text, mut used) = (self.text(), 1);
        let over = text.grapheme_indices(true).find(|(_, grapheme)| {
            used += width(grapheme);
            used > room
        });
        self.part(0..over.map_or(text.len(), |(at, _)| at), &mut (0, 0)).with(if room > 0 { "…" } else { "" }, DIM)
    }
}

/// Something finished, which is laid out only when it is written, for the width that the terminal then has.
#[derive(Debug, Clone)]
pub enum Block {
    Wrapped(Line),
    /// The terminal wraps it, so that it is copied as one line.
    Code(Line),
    /// One row, in which the second part stays whole if it can.
    Brief(Line, Line),
    Table(crate::table::Table),
}

impl Block {
    pub fn blank() -> Self {
        Self::Wrapped(Line::default())
    }

    pub fn is_blank(&self) -> bool {
        matches!(self, Self::Wrapped(line) if line.spans.is_empty())
    }

    /// With `may_overflow`, a row of code can be wider than `room`.
    pub fn lay_out(&self, room: usize, may_overflow: bool) -> Vec<Line> {
        match self {
            Self::Code(line) if may_overflow => vec![line.clone()],
            Self::Wrapped(line) | Self::Code(line) => line.wrap(room),
            Self::Brief(first, second) => {
                vec![
                    first
                        .clone()
                        .cut(room - second.width().min(if room < 40 { 0 } else { room / 2 }))
                        .then(second.clone())
                        .cut(room),
                ]
            }
            Self::Table(table) => table.lay_out(room),
        }
    }
}
