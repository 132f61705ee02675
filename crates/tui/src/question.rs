//! A grant or a question. No key answers it that was typed before it could be read, and nothing is chosen at first.

use std::time::{Duration, Instant};

use crossterm::event::{KeyCode, KeyEvent};
use prentice_core::protocol::{Command, Scope};

use crate::line::{ACCENT, DIM, Line, PLAIN};

/// It takes keys once they have paused for this long since it was shown.
const READING_TIME: Duration = Duration::from_millis(400);
const SCOPES: [(char, &str, Scope); 4] = [
    ('y', "Yes, once", Scope::Once),
    ('c', "Yes, for this conversation", Scope::Conversation),
    ('a', "Yes, always in this folder", Scope::Always),
    ('n', "No", Scope::Deny),
];

pub struct Question {
    id: u64,
    /// `None` for a grant.
    choices: Option<Vec<String>>,
    selected: Option<usize>,
    /// `None` until it is on the screen.
    pub opens: Option<Instant>,
}

impl Question {
    pub fn new(id: u64, choices: Option<Vec<String>>) -> Self {
        Self { id, choices, selected: None, opens: None }
    }

    pub fn is_grant(&self) -> bool {
        self.choices.is_none()
    }

    pub fn is_open(&self) -> bool {
        self.opens.is_some_and(|opens| opens <= Instant::now())
    }

    pub fn delay(&mut self) {
        self.opens = self.opens.map(|_| Instant::now() + READING_TIME);
    }

    fn labels(&self) -> Vec<&str> {
        self.choices
            .as_ref()
            .map_or(SCOPES.map(|(_, label, _)| label).into(), |choices| choices.iter().map(String::as_str).collect())
    }

    /// Says whether the key chose something. A choice still needs Enter.
    pub fn key(&mut self, key: KeyEvent) -> bool {
        let all = self.labels().len();
        self.selected = match key.code {
            KeyCode::Down | KeyCode::Tab if all > 0 => Some(self.selected.map_or(0, |at| (at + 1) % all)),
            KeyCode::Up if all > 0 => Some((self.selected.unwrap_or(0) + all - 1) % all),
            _ => return false,
        };
        true
    }

    /// The choice that typed words mean: its number, or for a grant its letter or word.
    fn meant(&self, typed: &str) -> Option<usize> {
        let (typed, words) = (typed.trim().to_lowercase(), ["yes", "conversation", "always", "no"]);
        let by_letter =
            || (0..4).find(|at| self.is_grant() && (typed == SCOPES[*at].0.to_string() || typed == words[*at]));
        match typed.parse::<usize>() {
            _ if typed.is_empty() => self.selected,
            Ok(number) => number.checked_sub(1).filter(|at| *at < self.labels().len()),
            Err(_) => by_letter(),
        }
    }

    /// The answer and its words, if `typed` or the selection is one.
    pub fn answer(&self, typed: &str) -> Option<(Command, String)> {
        let (id, meant) = (self.id, self.meant(typed));
        let text = meant.map_or(typed.trim(), |at| self.labels()[at]).to_owned();
        match self.is_grant() {
            true => Some((Command::Grant { id, scope: SCOPES[meant?].2 }, text)),
            false => (!text.is_empty()).then(|| (Command::Answer { id, text: text.clone() }, text)),
        }
    }

    pub fn draw(&mut self, typed: &str, room: usize) -> Vec<Line> {
        self.opens.get_or_insert_with(|| Instant::now() + READING_TIME);
        let meant = self.meant(typed).filter(|_| self.is_open());
        let row = |(at, label): (usize, &str)| {
            let (mark, style) = match (meant == Some(at), self.is_open()) {
                (true, _) => ("❯", ACCENT.bold()),
                (_, is_open) => (" ", if is_open { PLAIN } else { DIM }),
            };
            Line::led(&format!("{mark} {}. ", at + 1), style).with(label, style).wrap(room)
        };
        self.labels().into_iter().enumerate().flat_map(row).collect()
    }
}
