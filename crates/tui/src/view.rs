//! What is drawn of the conversation in front.

use std::time::{Duration, Instant};

use prentice_core::environment::Mode;
use prentice_core::protocol::Status;
use prentice_core::text::{money, percent};

use crate::app::{App, Menu, Purpose};
use crate::chat::Chat;
use crate::line::{ACCENT, BAD, BOLD, Block, DIM, Line, WARNING};
use crate::painter::Frame;

/// So many blocks are written in one frame, so that a flood of them does not hold up a key.
const BLOCKS_A_FRAME: usize = 300;

impl App<'_> {
    pub fn has_more(&self) -> bool {
        self.chats[self.front].written < self.chats[self.front].blocks.len()
    }

    /// When the screen changes by itself. While nothing runs, it never does.
    pub fn next_change(&self) -> Option<Instant> {
        let chat = &self.chats[self.front];
        match chat.questions.front() {
            Some(question) => question.opens.filter(|_| !question.is_open()),
            None => chat.work.as_ref().map(|_| Instant::now() + Duration::from_millis(100)),
        }
    }

    fn status(&self, room: usize) -> Line {
        let (chat, Status { model, mode, context, budget, usage, .. }) =
            (&self.chats[self.front], &self.chats[self.front].status);
        let others = |has: fn(&Chat) -> bool| {
            self.chats.iter().enumerate().filter(|(at, chat)| *at != self.front && has(chat)).count()
        };
        let (waiting, running) = (
            others(|chat| !chat.questions.is_empty()),
            others(|chat| chat.work.is_some() && chat.questions.is_empty()),
        );
        let news = others(|chat| chat.work.is_none() && chat.written < chat.blocks.len());
        let hint = match chat.questions.front() {
            _ if self.is_leaving && self.is_working() => "Press it again to leave, which interrupts what is running",
            _ if self.is_leaving => "Press it again to leave",
            Some(question) if question.is_grant() => "↑↓ or a number, then Enter · or say what to do instead",
            Some(_) => "Choose or write an answer, then Enter · Esc interrupts",
            None => "",
        };
        // Each with how early it is dropped for room.
        let mut parts = Vec::from_iter(
            [
                (!model.is_empty()).then(|| (model.clone(), DIM, 2)),
                (*mode == Mode::Full).then(|| ("no sandbox".into(), BAD, 0)),
                (*mode == Mode::ReadOnly).then(|| ("read-only".into(), DIM, 1)),
                (*budget > 0).then(|| (format!("{} context", percent(*context, *budget)), DIM, 3)),
                (usage.input > 0).then(|| (format!("{} cached", percent(usage.cached, usage.input)), DIM, 5)),
                (usage.cost > 0.0).then(|| (money(usage.cost), DIM, 4)),
                (running > 0).then(|| (format!("{running} more running"), DIM, 1)),
                (news > 0).then(|| (format!("{news} ended: Ctrl+T"), ACCENT, 1)),
                (waiting > 0).then(|| (format!("{waiting} waiting for you: Ctrl+T"), WARNING, 0)),
            ]
            .into_iter()
            .flatten(),
        );
        loop {
            let line = parts.iter().enumerate().fold(Line::of("  ", DIM), |line, (at, (text, style, _))| {
                line.with(if at > 0 { " · " } else { "" }, DIM).with(text, *style)
            });
            match (0..parts.len()).max_by_key(|at| parts[*at].2) {
                _ if !hint.is_empty() => return Line::of("  ", DIM).with(hint, DIM),
                Some(least) if line.width() > room && parts.len() > 1 => drop(parts.remove(least)),
                _ => return line,
            }
        }
    }

    pub fn frame(&mut self, columns: usize, height: usize) -> Frame {
        let (room, height) = (columns.saturating_sub(1).max(4), height.saturating_sub(1).max(1));
        let (status, completions) = (self.status(room), self.completions().map(|picker| picker.draw(room, height / 2)));
        let chat = &mut self.chats[self.front];
        let new = chat.written..chat.blocks.len().min(chat.written + BLOCKS_A_FRAME);
        let finished =
            self.heading.iter().chain(&chat.blocks[new.clone()]).flat_map(|block| block.lay_out(room, true)).collect();
        chat.written = new.end;
        self.heading.clear();
        chat.trim();

        let (mut above, is_written) = (chat.draw(room), chat.written == chat.blocks.len());
        let (input, cursor, below) = match &mut self.menu {
            Some(Menu { title, purpose, picker, query }) => {
                picker.narrow(query.text());
                let can_undo = picker.choice().is_some_and(|choice| !choice.command.is_empty());
                let keys = match purpose {
                    Purpose::Details if can_undo => "Enter shows all · Ctrl+X takes it back",
                    Purpose::Details => "Enter shows all",
                    _ => "Type to search · Enter chooses",
                };
                let (input, cursor) = query.draw(&Line::of(title, BOLD).cut(room / 2).with(" › ", ACCENT), room, 1);
                let keys = Line::of(&format!("  {} · {keys} · Esc closes", picker.place()), DIM);
                (input, cursor, [picker.draw(room, height.min(24).saturating_sub(5)), vec![keys]].concat())
            }
            None => {
                let question = chat.questions.front_mut().filter(|_| is_written);
                above.extend(
                    question
                        .into_iter()
                        .flat_map(|question| question.draw(&mut chat.editor, room, height.saturating_sub(3).max(1))),
                );
                let rows = if chat.questions.is_empty() { (height / 2).min(12) } else { 1 };
                let (input, cursor) = chat.editor.draw(&Line::of("› ", ACCENT), room, rows);
                (input, cursor, completions.unwrap_or_else(|| vec![status]))
            }
        };
        let is_parted = above.is_empty() && chat.blocks.last().is_some_and(Block::is_blank);
        above.extend((!is_parted && above.len() + input.len() + below.len() < height).then(Line::default));
        let below = Vec::from_iter(below.into_iter().take(height.saturating_sub(input.len())));
        above.drain(..(above.len() + input.len() + below.len()).saturating_sub(height).min(above.len()));
        let cursor = (above.len() + cursor.0, cursor.1);
        Frame {
            finished,
            live: [above, input, below].concat().into_iter().map(|line| line.cut(room)).collect(),
            cursor,
        }
    }
}
