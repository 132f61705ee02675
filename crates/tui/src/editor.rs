//! The text that is being written. It moves and erases by what looks like one character, and measures in cells.

use crossterm::event::{KeyCode, KeyEvent, KeyModifiers};
use prentice_core::text::count;
use unicode_segmentation::UnicodeSegmentation;

use crate::line::{Line, PLAIN, rows, width};

/// A paste of more than this is shown as a label, and one of more than the last is sent as an attachment.
pub const LONGEST_SHOWN: (usize, usize) = (800, 8);
pub const LONGEST_SAID: usize = 8000;
/// So much on each side of the caret is laid out.
const NEARBY: usize = 3000;

#[derive(Default)]
pub struct Editor {
    text: String,
    caret: usize,
    /// Each label, and what it stands for.
    pub pastes: Vec<(String, String)>,
    /// What was last erased by the word or the line.
    killed: String,
    /// The text and the caret before each change of a kind.
    earlier: Vec<(String, usize)>,
    /// The cells of a row when it was last laid out.
    room: usize,
}

impl Editor {
    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn before(&self) -> &str {
        self.text.split_at(self.caret).0
    }

    fn after(&self) -> &str {
        self.text.split_at(self.caret).1
    }

    pub fn insert(&mut self, text: &str) {
        self.text.insert_str(self.caret, text);
        self.caret += text.len();
    }

    fn remember(&mut self) {
        self.earlier.drain(..self.earlier.len().saturating_sub(50));
        self.earlier.push((self.text.clone(), self.caret));
    }

    /// Puts `text` in place of the last `length` bytes before the caret.
    pub fn replace(&mut self, length: usize, text: &str) {
        self.text.drain(self.caret - length..self.caret);
        self.caret -= length;
        self.insert(text);
    }

    pub fn set(&mut self, text: &str) {
        self.remember();
        (self.text, self.caret) = (text.into(), text.len());
    }

    pub fn paste(&mut self, text: &str) {
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let lines = text.lines().count();
        self.remember();
        if text.len() <= LONGEST_SHOWN.0 && lines <= LONGEST_SHOWN.1 {
            return self.insert(&text);
        }
        let size = if lines > 1 { count(lines, "line") } else { count(text.chars().count(), "character") };
        let label = format!("[paste {}: {size}]", self.pastes.len() + 1);
        self.insert(&label);
        self.pastes.push((label, text));
    }

    /// With the pastes of up to `longest` bytes in their places.
    pub fn whole(&self, longest: usize) -> String {
        let short = self.pastes.iter().filter(|(_, pasted)| pasted.len() <= longest);
        short.fold(self.text.clone(), |text, (label, pasted)| text.replace(label, pasted))
    }

    /// Empties it, and gives the words and the long pastes.
    pub fn take(&mut self) -> (String, Option<String>) {
        let long = Vec::from_iter(
            self.pastes.iter().filter(|(label, pasted)| pasted.len() > LONGEST_SAID && self.text.contains(label)),
        );
        let attachment = match &long[..] {
            [] => None,
            [(_, only)] => Some(only.clone()),
            several => Some(several.iter().map(|(label, pasted)| format!("{label}\n{pasted}\n")).collect()),
        };
        let text = self.whole(LONGEST_SAID).trim_end().into();
        self.set("");
        (text, attachment)
    }

    /// A paste's label is one character.
    fn left(&self) -> usize {
        let label = self.pastes.iter().map(|(label, _)| &**label).find(|label| self.before().ends_with(label));
        self.caret - label.or(self.before().graphemes(true).next_back()).map_or(0, str::len)
    }

    fn right(&self) -> usize {
        let label = self.pastes.iter().map(|(label, _)| &**label).find(|label| self.after().starts_with(label));
        self.caret + label.or(self.after().graphemes(true).next()).map_or(0, str::len)
    }

    fn word_left(&self, is_word: fn(char) -> bool) -> usize {
        self.before().trim_end_matches(|c| !is_word(c)).trim_end_matches(is_word).len()
    }

    fn word_right(&self) -> usize {
        self.text.len()
            - self
                .after()
                .trim_start_matches(|c: char| !c.is_alphanumeric())
                .trim_start_matches(char::is_alphanumeric)
                .len()
    }

    fn erase(&mut self, to: usize) -> String {
        let range = self.caret.min(to)..self.caret.max(to);
        self.caret = range.start;
        self.text.drain(range).collect()
    }

    fn kill(&mut self, to: usize) {
        self.remember();
        self.killed = self.erase(to);
    }

    /// Says whether the key meant anything. Up in the first row and Down in the last do not.
    pub fn key(&mut self, KeyEvent { code, modifiers, .. }: KeyEvent) -> bool {
        use KeyCode::*;
        let (control, alt) = (modifiers.contains(KeyModifiers::CONTROL), modifiers.contains(KeyModifiers::ALT));
        let start = || self.before().rfind('\n').map_or(0, |at| at + 1);
        let end = || self.caret + self.after().find('\n').unwrap_or(self.after().len());
        match (code, control, alt) {
            (Char(c), false, false) => self.insert(c.encode_utf8(&mut [0; 4])),
            (Enter, ..) | (Char('j'), true, _) => self.insert("\n"),
            (Backspace, _, true) => self.kill(self.word_left(char::is_alphanumeric)),
            (Backspace, ..) | (Char('h'), true, _) => drop(self.erase(self.left())),
            (Delete, ..) | (Char('d'), true, _) => drop(self.erase(self.right())),
            (Left, false, false) | (Char('b'), true, _) => self.caret = self.left(),
            (Right, false, false) | (Char('f'), true, _) => self.caret = self.right(),
            (Left, ..) | (Char('b'), _, true) => self.caret = self.word_left(char::is_alphanumeric),
            (Right, ..) | (Char('f'), _, true) => self.caret = self.word_right(),
            (Home, ..) | (Char('a'), true, _) => self.caret = start(),
            (End, ..) | (Char('e'), true, _) => self.caret = end(),
            (Char('u'), true, _) => self.kill(start()),
            (Char('k'), true, _) => self.kill(if end() == self.caret { self.right() } else { end() }),
            (Char('w'), true, _) => self.kill(self.word_left(|c| !c.is_whitespace())),
            (Char('d'), _, true) => self.kill(self.word_right()),
            (Char('y'), true, _) => self.insert(&self.killed.clone()),
            // Terminals send Ctrl+_ as Ctrl+7.
            (Char('_' | '7'), true, _) => {
                self.earlier.pop().into_iter().for_each(|earlier| (self.text, self.caret) = earlier)
            }
            (Up, ..) | (Char('p'), true, _) => return self.climb(-1),
            (Down, ..) | (Char('n'), true, _) => return self.climb(1),
            _ => return false,
        }
        true
    }

    /// The rows near the caret, each with its place in the text, and the caret's row and column.
    fn layout(&self) -> (Vec<(usize, &str)>, (usize, usize)) {
        let mut at = self.text.floor_char_boundary(self.caret.saturating_sub(NEARBY) / NEARBY * NEARBY);
        let (near, mut all) =
            (self.text.get(at..self.text.floor_char_boundary(self.caret + NEARBY)).unwrap_or_default(), Vec::new());
        for line in near.split('\n') {
            all.extend(
                rows(line, self.room.max(2), self.room.max(2))
                    .into_iter()
                    .filter_map(|row| Some((at + row.start, line.get(row)?))),
            );
            at += line.len() + 1;
        }
        let row = all.iter().rposition(|(start, _)| *start <= self.caret).unwrap_or(0);
        let column = width(self.text.get(all[row].0..self.caret).unwrap_or_default());
        (all, (row, column))
    }

    fn climb(&mut self, step: isize) -> bool {
        let (all, (row, column)) = self.layout();
        let Some(to) = row.checked_add_signed(step).filter(|to| *to < all.len()) else { return false };
        let ((start, text), next) = (all[to], all.get(to + 1).map(|(next, _)| *next));
        let places =
            text.grapheme_indices(true).map(|(at, _)| at).chain([text.len()]).filter(|at| Some(start + at) != next);
        self.caret = start + places.take_while(|at| width(text.split_at(*at).0) <= column).last().unwrap_or(0);
        true
    }

    /// At most `height` rows after `prompt`, with the caret among them.
    pub fn draw(&mut self, prompt: &Line, room: usize, height: usize) -> (Vec<Line>, (usize, usize)) {
        // The last cell is the caret's.
        self.room = room.saturating_sub(prompt.width() + 1);
        let ((all, (row, column)), margin) = (self.layout(), Line::of(&" ".repeat(prompt.width()), PLAIN));
        let first = (row + 1).saturating_sub(height.max(1));
        let lines = all.iter().enumerate().skip(first).take(height.max(1));
        let lines = lines.map(|(at, (_, text))| if at == 0 { prompt } else { &margin }.clone().with(text, PLAIN));
        (lines.collect(), (row - first, (prompt.width() + column).min(room)))
    }
}
