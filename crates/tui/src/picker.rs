//! A list that narrows as the user types.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use prentice_core::protocol::Choice;
use prentice_core::text::head;

use crate::line::{ACCENT, BOLD, DIM, Line, PLAIN, width};
use crate::markdown;

const MOST_ROWS: usize = 8;
/// More could not be scrolled through anyway.
const MOST_FOUND: usize = 2000;

#[derive(Default)]
pub struct Picker {
    pub choices: Vec<Choice>,
    /// Their words in lower case.
    keys: Vec<String>,
    query: Option<String>,
    found: Vec<usize>,
    selected: usize,
}

impl Picker {
    /// With `by_detail`, a choice's detail is searched too.
    pub fn new(choices: Vec<Choice>, by_detail: bool) -> Self {
        // A command's arguments are no part of its name.
        let key = |choice: &Choice| match by_detail {
            true => format!("{} {}", choice.label, choice.detail).to_lowercase(),
            false => if choice.command.is_empty() { &choice.label } else { choice.command.trim_end() }.to_lowercase(),
        };
        Self { keys: choices.iter().map(key).collect(), choices, ..Self::default() }
    }

    /// Those that have every word. The ones whose name, or whose file's name, begins so come first.
    pub fn narrow(&mut self, query: &str) {
        if self.query.as_deref() == Some(query) {
            return;
        }
        let lower = query.to_lowercase();
        let (words, mut ranked) = (Vec::from_iter(lower.split_whitespace()), [const { Vec::new() }; 3]);
        for (index, key) in self.keys.iter().enumerate().filter(|(_, key)| words.iter().all(|word| key.contains(word)))
        {
            let name = key.trim_end_matches('/').rsplit('/').next().unwrap_or(key);
            let rank = match name.strip_prefix(&lower).or(key.strip_prefix(&lower)) {
                Some(rest) if lower.is_empty() || rest.is_empty() => 0,
                Some(_) => 1,
                None => 2,
            };
            ranked[rank].push(index);
            if ranked.iter().map(Vec::len).sum::<usize>() == MOST_FOUND {
                break;
            }
        }
        (self.query, self.found, self.selected) = (Some(query.into()), ranked.concat(), 0);
    }

    /// Its index among all the choices.
    pub fn selected(&self) -> Option<usize> {
        self.found.get(self.selected).copied()
    }

    pub fn choice(&self) -> Option<&Choice> {
        self.choices.get(self.selected()?)
    }

    /// Says whether the key moved the selection.
    pub fn key(&mut self, key: KeyEvent) -> bool {
        let (all, control) = (self.found.len().max(1), key.modifiers.contains(KeyModifiers::CONTROL));
        self.selected = match (key.code, control) {
            (KeyCode::Up | KeyCode::BackTab, _) | (KeyCode::Char('p'), true) => (self.selected + all - 1) % all,
            (KeyCode::Down, _) | (KeyCode::Char('n' | 'r'), true) => (self.selected + 1) % all,
            (KeyCode::PageUp, _) => self.selected.saturating_sub(MOST_ROWS),
            (KeyCode::PageDown, _) => (self.selected + MOST_ROWS).min(all - 1),
            _ => return false,
        };
        true
    }

    /// The list, and below it the start of the selected one's preview.
    pub fn draw(&self, room: usize, height: usize) -> Vec<Line> {
        let preview = self.choice().map_or("", |choice| &choice.preview);
        let rows = MOST_ROWS.min(if preview.is_empty() { height } else { height / 3 }).max(1);
        let first = (self.selected + 1).saturating_sub(rows);
        let shown = Vec::from_iter(self.found.iter().skip(first).take(rows).map(|index| &self.choices[*index]));
        let labels = shown.iter().map(|choice| width(head(&choice.label, 200))).max().unwrap_or(0);
        let details = shown.iter().map(|choice| width(&choice.detail) + 2).max().unwrap_or(0).min(room / 3);
        let column = (labels + 2).min(room - details);
        let mut lines = Vec::from_iter(shown.iter().zip(first..).map(|(choice, at)| {
            let (mark, style) = if at == self.selected { ("❯ ", BOLD) } else { ("  ", PLAIN) };
            let line = Line::of(mark, ACCENT).with(head(&choice.label, 200), style).cut(column);
            let gap = " ".repeat(if choice.detail.is_empty() { 0 } else { column + 2 - line.width() });
            line.with(&gap, PLAIN).with(&choice.detail, DIM)
        }));
        if !preview.is_empty() && height > lines.len() + 2 {
            let start = preview.split_inclusive('\n').take(height).map(|line| head(line, 400)).collect::<String>();
            let blocks = markdown::render(&start);
            let mut more =
                Vec::from_iter(blocks.iter().flat_map(|block| block.lay_out(room.saturating_sub(2).max(1), false)));
            if more.len() >= height - lines.len() || start.len() < preview.len() {
                more.truncate(height - lines.len() - 2);
                more.push(Line::of("…", DIM));
            }
            lines.push(Line::default());
            lines.extend(more.into_iter().map(|line| Line::of("  ", PLAIN).then(line)));
        }
        lines
    }

    /// Such as `3/20`.
    pub fn place(&self) -> String {
        if self.found.is_empty() { "none".into() } else { format!("{}/{}", self.selected + 1, self.found.len()) }
    }
}
