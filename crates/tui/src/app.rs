//! The conversations, and what is drawn of the one in front.

use std::task::Poll;
use std::time::{Duration, Instant};

use prentice_core::environment::Mode;
use prentice_core::protocol::{Choice, Command, Event, Outcome, Report, Status};
use prentice_core::text::{money, percent};

use crate::chat::Chat;
use crate::editor::Editor;
use crate::line::{ACCENT, BAD, BOLD, Block, DIM, Line, WARNING};
use crate::painter::Frame;
use crate::picker::Picker;
use crate::{Connect, Link};

/// So many blocks are written in one frame, so that a flood of them does not hold up a key.
const BLOCKS_A_FRAME: usize = 300;
/// So many are written again on coming back to a conversation.
const RECALLED: usize = 60;

/// What the app needs the terminal itself for.
pub enum Errand {
    Quit,
    Clear,
    Suspend,
    Edit(String),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// The choice's command is said.
    Command,
    /// It becomes the draft.
    History,
    /// It is written out whole, or taken back.
    Details,
}

pub struct Menu {
    pub title: String,
    pub purpose: Purpose,
    pub picker: Picker,
    pub query: Editor,
}

pub struct App<'a> {
    connect: Connect<'a>,
    pub chats: Vec<Chat>,
    pub front: usize,
    /// What is written before the front conversation's blocks.
    heading: Vec<Block>,
    pub menu: Option<Menu>,
    pub commands: Picker,
    pub files: Picker,
    /// The draft for which the user has closed the completions.
    pub dismissed: Option<String>,
    /// The oldest first.
    pub history: Vec<String>,
    /// How far Up has gone into it, and the draft from before.
    pub recalled: Option<(usize, String)>,
    /// Ctrl+C has been pressed once.
    pub is_leaving: bool,
    pub errand: Option<Errand>,
}

impl<'a> App<'a> {
    pub fn new(first: Link, connect: Connect<'a>, place: &str) -> Self {
        let name = Line::of("Prentice", ACCENT.bold()).with(&format!(" {}  {place}", env!("CARGO_PKG_VERSION")), DIM);
        let heading = [name, Line::of("Say what to do. / for commands, @ for files, /help for keys.", DIM)]
            .map(Block::Wrapped)
            .into();
        let (menu, commands, files, dismissed, history, recalled, errand) = Default::default();
        Self {
            connect,
            chats: vec![Chat::new(first)],
            front: 0,
            heading,
            menu,
            commands,
            files,
            dismissed,
            history,
            recalled,
            is_leaving: false,
            errand,
        }
    }

    pub fn chat(&mut self) -> &mut Chat {
        &mut self.chats[self.front]
    }

    pub fn conversation(&self) -> Option<String> {
        self.chats[self.front].status.conversation.clone()
    }

    pub fn settle(&mut self) {
        self.chat().settle();
    }

    /// Waits for one event of any conversation, and takes it.
    pub async fn hear(&mut self) {
        let (index, event) = std::future::poll_fn(|context| {
            let open = self.chats.iter_mut().enumerate().filter(|(_, chat)| !chat.has_ended);
            let mut polled = open.map(|(index, chat)| chat.link.events.poll_recv(context).map(|event| (index, event)));
            polled.find(Poll::is_ready).unwrap_or(Poll::Pending)
        })
        .await;
        let is_front = index == self.front;
        match event {
            Some(Event::Commands { choices }) => self.commands = Picker::new(choices, false),
            Some(Event::Files { paths }) => {
                self.files =
                    Picker::new(paths.into_iter().map(|label| Choice { label, ..Choice::default() }).collect(), false)
            }
            Some(Event::History { messages }) if self.chats.len() == 1 => drop(self.history.splice(..0, messages)),
            Some(Event::Menu { title, choices }) if is_front => self.open_menu(&title, Purpose::Command, choices),
            Some(Event::Open { conversation }) => self.open(conversation),
            Some(Event::Close) => self.errand = Some(Errand::Quit),
            Some(event) => {
                // A question must not be hidden behind a list.
                self.menu.take_if(|_| is_front && matches!(event, Event::Question { .. } | Event::GrantRequest { .. }));
                self.chats[index].take(event);
            }
            None => {
                let chat = &mut self.chats[index];
                let why = "This conversation has stopped. Your next message takes it up again.";
                chat.take(Event::Result(Report::new(Outcome::Failed, Some(why.into()))));
                chat.has_ended = true;
            }
        }
    }

    pub fn say(&mut self, text: String, attachment: Option<String>) {
        if self.chat().has_ended {
            let link = (self.connect)(self.chats[self.front].status.conversation.clone());
            (self.chat().link, self.chat().has_ended) = (link, false);
        }
        self.chat().send(Command::Say { text, attachment });
    }

    pub fn open_menu(&mut self, title: &str, purpose: Purpose, mut choices: Vec<Choice>) {
        for choice in choices.iter_mut().filter(|choice| choice.conversation.is_some()) {
            let held = self.chats.iter().position(|chat| chat.status.conversation == choice.conversation);
            choice.detail = match held.map(|at| (at == self.front, &self.chats[at])) {
                Some((true, _)) => "this one".into(),
                Some((_, chat)) if !chat.questions.is_empty() => "waits for you".into(),
                Some((_, chat)) if chat.work.is_some() => "running".into(),
                Some((_, chat)) if chat.written < chat.blocks.len() => "has news".into(),
                _ => continue,
            };
        }
        self.menu =
            Some(Menu { title: title.into(), purpose, picker: Picker::new(choices, true), query: Editor::default() });
    }

    fn open(&mut self, conversation: Option<String>) {
        let held = self.chats.iter().position(|chat| {
            chat.status.conversation == conversation && (conversation.is_some() || chat.work.is_none())
        });
        let title = conversation.as_ref().map_or("A new conversation".into(), |id| format!("Conversation {id}"));
        let old = &mut self.chats[self.front];
        self.heading.extend(old.blocks[old.written..].iter().cloned());
        self.heading.extend([Block::blank(), Block::Wrapped(Line::of(&format!("── {title} ──"), ACCENT))]);
        old.written = old.blocks.len();
        self.front = held.unwrap_or_else(|| {
            self.chats.push(Chat::new((self.connect)(conversation)));
            self.chats.len() - 1
        });
        let chat = self.chat();
        chat.written = chat.written.min(chat.blocks.len().saturating_sub(RECALLED));
        chat.questions.iter_mut().for_each(|(question, _)| question.opens = None);
    }

    pub fn has_more(&self) -> bool {
        self.chats[self.front].written < self.chats[self.front].blocks.len()
    }

    /// When the screen changes by itself. While nothing runs, it never does.
    pub fn next_change(&self) -> Option<Instant> {
        let chat = &self.chats[self.front];
        match chat.questions.front() {
            Some((question, _)) => question.opens.filter(|_| !question.is_open()),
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
            _ if self.is_leaving => "Ctrl+C again leaves",
            Some((question, _)) if question.is_grant() => "↑↓ or a number, then Enter · Esc interrupts",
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
                let (input, cursor) =
                    query.draw(&Line::of(title, BOLD).cut(room / 2).with(" › ", ACCENT.bold()), room, 1);
                let keys = Line::of(&format!("  {} · {keys} · Esc closes", picker.place()), DIM);
                (input, cursor, [picker.draw(room, height.min(24).saturating_sub(5)), vec![keys]].concat())
            }
            None => {
                if let Some((question, draft)) = chat.questions.front_mut().filter(|_| is_written) {
                    above.extend(question.draw(if draft.is_some() { chat.editor.text() } else { "" }, room));
                    draft.is_none().then(|| *draft = question.is_open().then(|| std::mem::take(&mut chat.editor)));
                }
                let (input, cursor) = chat.editor.draw(&Line::of("› ", ACCENT.bold()), room, (height / 2).min(12));
                (input, cursor, completions.unwrap_or_else(|| vec![status]))
            }
        };
        above.extend((!above.is_empty() || chat.blocks.last().is_none_or(|last| !last.is_blank())).then(Line::default));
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
