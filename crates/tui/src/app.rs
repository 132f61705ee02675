//! The conversations that are held, and which of them is in front.

use std::task::Poll;

use prentice_core::environment::Mode;
use prentice_core::protocol::{Choice, Command, Event, Outcome, Report};

use crate::chat::Chat;
use crate::editor::Editor;
use crate::line::{ACCENT, BOLD, Block, DIM, Line};
use crate::picker::Picker;
use crate::question::Question;
use crate::{Connect, Link};

/// So many are written again on coming back to a conversation.
const RECALLED: usize = 60;

/// Past so many, the oldest idle conversation is let go. It is read anew when it is wanted.
const MOST_HELD: usize = 8;
const LIVELY: [&str; 3] = ["waits for you", "running", "has news"];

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
    pub heading: Vec<Block>,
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
        let name = Line::of("Prentice", BOLD).with(&format!(" {}  {place}", env!("CARGO_PKG_VERSION")), DIM);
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

    /// The one in front, and those that are still at work.
    pub fn conversations(&self) -> Vec<String> {
        let open = self.chats.iter().enumerate().filter(|(at, chat)| *at == self.front || chat.work.is_some());
        open.filter_map(|(_, chat)| chat.status.conversation.clone()).collect()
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
            Some(Event::History { messages }) if self.chats.len() == 1 => {
                // The pastes of an earlier run are gone.
                drop(self.history.splice(..0, messages.into_iter().filter(|text| !text.contains("[paste "))))
            }
            Some(Event::Menu { title, choices }) if is_front => self.open_menu(&title, Purpose::Command, choices),
            Some(Event::Open { conversation, title, first }) => {
                self.open(conversation, &title);
                first.into_iter().for_each(|command| self.say(command, None));
            }
            Some(Event::Close) => self.errand = Some(Errand::Quit),
            Some(event) => {
                // A question must not be hidden behind a list.
                self.menu.take_if(|_| is_front && matches!(event, Event::Question { .. } | Event::GrantRequest { .. }));
                self.chats[index].take(event);
            }
            None => {
                let chat = &mut self.chats[index];
                let why = format!(
                    "This conversation has stopped. Your next message takes it up again.\n{}",
                    crate::terminal::take_panic()
                );
                chat.take(Event::Result(Report::new(Outcome::Failed, Some(why))));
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
                Some((_, chat)) if !chat.questions.is_empty() => LIVELY[0].into(),
                Some((_, chat)) if chat.work.is_some() => LIVELY[1].into(),
                Some((_, chat)) if chat.written < chat.blocks.len() => LIVELY[2].into(),
                _ => continue,
            };
        }
        let is_lively = |choice: &Choice| choice.conversation.is_some() && LIVELY.contains(&&*choice.detail);
        choices.sort_by_key(|choice| !is_lively(choice));
        self.menu =
            Some(Menu { title: title.into(), purpose, picker: Picker::new(choices, true), query: Editor::default() });
    }

    fn open(&mut self, conversation: Option<String>, title: &str) {
        let is_spare = |(at, chat): &(usize, &Chat)| {
            *at != self.front
                && chat.work.is_none()
                && chat.editor.text().is_empty()
                && chat.status.mode != Mode::ReadOnly
        };
        if let Some((at, _)) = self.chats.iter().enumerate().find(is_spare).filter(|_| self.chats.len() >= MOST_HELD) {
            self.chats.remove(at);
            self.front -= usize::from(at < self.front);
        }
        let held = self.chats.iter().position(|chat| {
            chat.status.conversation == conversation && (conversation.is_some() || chat.work.is_none())
        });
        let old = &mut self.chats[self.front];
        self.heading.extend(old.blocks[old.written..].iter().cloned());
        self.heading.extend([Block::blank(), Block::Wrapped(Line::of(&format!("── {title} ──"), ACCENT))]);
        old.written = old.blocks.len();
        // History is shared, and so are the pastes that it names.
        let pastes = std::mem::take(&mut old.editor.pastes);
        self.front = held.unwrap_or_else(|| {
            self.chats.push(Chat::new((self.connect)(conversation)));
            self.chats.len() - 1
        });
        let chat = self.chat();
        chat.written = chat.written.min(chat.blocks.len().saturating_sub(RECALLED));
        chat.questions.iter_mut().for_each(Question::hide);
        chat.editor.pastes = pastes;
    }

    pub fn is_working(&self) -> bool {
        self.chats.iter().any(|chat| chat.work.is_some())
    }
}
