//! What each key does.

use std::io;
use std::path::Path;

use crossterm::event::{Event as Input, KeyCode, KeyEvent, KeyEventKind, KeyModifiers};
use prentice_core::protocol::{Choice, Command};

use crate::app::{App, Errand, Menu, Purpose};
use crate::editor::{LONGEST_SAID, LONGEST_SHOWN};
use crate::picker::Picker;

const IMAGES: [&str; 5] = ["png", "jpg", "jpeg", "gif", "webp"];

fn mention(path: &str) -> String {
    if path.contains(char::is_whitespace) { format!("@\"{path}\"") } else { format!("@{path}") }
}

/// A terminal pastes the path of a file that is dropped on it, quoted as for a shell.
fn dropped_image(pasted: &str) -> Option<String> {
    let [path] = <[String; 1]>::try_from(shlex::split(Some(pasted).filter(|text| text.len() < 4096)?)?).ok()?;
    let is_image =
        IMAGES.iter().any(|kind| Path::new(&path).extension().is_some_and(|ending| ending.eq_ignore_ascii_case(kind)));
    (is_image && path.starts_with('/') && Path::new(&path).is_file()).then(|| mention(&path) + " ")
}

/// What a key would be in a text, if it can be.
fn typed(input: &Input) -> Option<char> {
    let Input::Key(KeyEvent { code, modifiers, .. }) = input else { return None };
    match (*code, *modifiers - KeyModifiers::SHIFT) {
        (KeyCode::Char(c), KeyModifiers::NONE) => Some(c),
        (KeyCode::Enter, KeyModifiers::NONE) | (KeyCode::Char('j'), KeyModifiers::CONTROL) => Some('\n'),
        (KeyCode::Tab, KeyModifiers::NONE) => Some('\t'),
        _ => None,
    }
}

impl App<'_> {
    /// Keys that came all at once. Several lines of them are a paste that the terminal did not mark; one line
    /// and its Enter are not, since an input method sends just that.
    pub fn burst(&mut self, inputs: Vec<Input>) {
        match inputs.iter().map(typed).collect::<Option<String>>().filter(|text| text.trim_matches('\n').contains('\n'))
        {
            Some(text) => self.input(Input::Paste(text)),
            None => inputs.into_iter().for_each(|input| self.input(input)),
        }
    }

    pub fn input(&mut self, input: Input) {
        let is_early = self.chat().questions.front().is_some_and(|question| !question.is_open());
        match input {
            Input::Key(key) if key.kind != KeyEventKind::Release => {
                self.key(key, is_early);
                self.is_leaving &=
                    matches!(key.code, KeyCode::Char('c' | 'd')) && key.modifiers == KeyModifiers::CONTROL;
            }
            Input::Paste(text) => match &mut self.menu {
                Some(menu) => menu.query.insert(&prentice_core::text::one_line(&text, 100)),
                None => self.chat().editor.paste(&dropped_image(&text).unwrap_or(text)),
            },
            _ => return,
        }
        // Whoever is still typing has not seen the question.
        self.chat().questions.front_mut().filter(|_| is_early).into_iter().for_each(|question| question.delay());
    }

    pub fn edited(&mut self, text: io::Result<String>) {
        match text {
            Ok(text) if text.len() > LONGEST_SAID => {
                self.chat().editor.set("");
                self.chat().editor.paste(&text);
            }
            Ok(text) => self.chat().editor.set(text.replace("\r\n", "\n").trim_end()),
            Err(error) => self.chat().notice(&format!("The editor failed, so the draft is as it was: {error}.")),
        }
    }

    /// The word before the caret.
    fn word(&self) -> &str {
        prentice_core::text::tail(self.chats[self.front].editor.before(), 200)
            .rsplit(char::is_whitespace)
            .next()
            .unwrap_or_default()
    }

    /// The commands or the files that the word at the caret may become.
    pub fn completions(&mut self) -> Option<&mut Picker> {
        let (chat, word) = (&self.chats[self.front], self.word().to_owned());
        let is_wanted = self.dismissed.as_deref() != Some(chat.editor.text())
            && self.recalled.is_none()
            && chat.questions.is_empty();
        let (picker, query) = match word.split_at_checked(1).filter(|_| is_wanted)? {
            ("/", name) if word == chat.editor.text() => (&mut self.commands, name),
            ("@", path) => (&mut self.files, path),
            _ => return None,
        };
        picker.narrow(query);
        picker.choice().is_some().then_some(picker)
    }

    /// With `is_early`, a question is waiting that does not take keys yet.
    fn key(&mut self, key: KeyEvent, is_early: bool) {
        let (control, is_enter) =
            (key.modifiers == KeyModifiers::CONTROL, key.code == KeyCode::Enter && key.modifiers.is_empty());
        match (key.code, control) {
            (KeyCode::Char('z'), true) => return self.errand = Some(Errand::Suspend),
            (KeyCode::Char('l'), true) => return self.errand = Some(Errand::Clear),
            _ if self.menu.is_some() => return self.menu_key(key),
            _ if self.completion_key(key) => return,
            _ => {}
        }
        let (is_working, chat) = (self.is_working(), &mut self.chats[self.front]);
        match (key.code, control) {
            (KeyCode::Char('c'), true) if !chat.editor.text().is_empty() => chat.editor.set(""),
            (KeyCode::Esc, _) | (KeyCode::Char('c'), true) if chat.work.is_some() && !self.is_leaving => {
                chat.send(Command::Cancel);
                self.is_leaving = control;
            }
            (KeyCode::Char('c'), true) if !self.is_leaving => self.is_leaving = true,
            (KeyCode::Char('c' | 'd'), true) if chat.editor.text().is_empty() => {
                self.errand = (self.is_leaving || !is_working).then_some(Errand::Quit);
                self.is_leaving = true;
            }
            (KeyCode::Char('g'), true) => self.errand = Some(Errand::Edit(chat.editor.whole(usize::MAX))),
            (KeyCode::Char('t'), true) => self.say("/resume".into(), None),
            (KeyCode::Char('o'), true) => {
                let details = chat.details.iter().rev().cloned().collect();
                self.open_menu("Details", Purpose::Details, details);
            }
            (KeyCode::Char('r'), true) => {
                let choices = self.history.iter().rev().map(|text| Choice::new(text, "", text.clone())).collect();
                self.open_menu("History", Purpose::History, choices);
            }
            _ if is_enter && chat.editor.before().ends_with('\\') => chat.editor.replace(1, "\n"),
            _ if is_enter && is_early => {}
            _ if is_enter => self.submit(),
            _ if !is_early && chat.questions.front_mut().is_some_and(|question| question.key(key)) => {}
            (code, _) if chat.editor.key(key) => {
                self.recalled.take_if(|_| !matches!(code, KeyCode::Up | KeyCode::Down));
                (code == KeyCode::Char('@') && self.word() == "@").then(|| self.chat().send(Command::ListFiles));
            }
            (KeyCode::Up, _) | (KeyCode::Char('p'), true) => self.recall(true),
            (KeyCode::Down, _) | (KeyCode::Char('n'), true) => self.recall(false),
            _ => {}
        }
    }

    /// Says whether the key was for the completions. Enter on a word that is whole already is not.
    fn completion_key(&mut self, key: KeyEvent) -> bool {
        let word = self.word().to_owned();
        let Some(picker) = self.completions() else { return false };
        let choice = picker.choice().cloned().unwrap_or_default();
        let whole = if word.starts_with('/') { choice.command } else { mention(&choice.label) };
        match key.code {
            KeyCode::Esc => self.dismissed = Some(self.chat().editor.text().into()),
            KeyCode::Enter if !key.modifiers.is_empty() || whole.trim_end() == word => return false,
            KeyCode::Enter if word.starts_with('/') => {
                self.chat().editor.set(&whole);
                return whole.ends_with(' ');
            }
            KeyCode::Tab | KeyCode::Enter => {
                let end = if whole.ends_with([' ', '/']) { "" } else { " " };
                self.chat().editor.replace(word.len(), &(whole + end));
            }
            _ => return picker.key(key),
        }
        true
    }

    fn menu_key(&mut self, key: KeyEvent) {
        let Some(Menu { picker, query, purpose, .. }) = &mut self.menu else { return };
        picker.narrow(query.text());
        let (control, purpose, choice) = (key.modifiers == KeyModifiers::CONTROL, *purpose, picker.choice().cloned());
        match (key.code, control, choice) {
            (KeyCode::Esc, ..) | (KeyCode::Char('c' | 'd' | 'o' | 't'), true, _) => {}
            (KeyCode::Enter, _, Some(choice)) => match purpose {
                Purpose::Command => self.say(choice.command, None),
                Purpose::History => self.chat().editor.set(&choice.command),
                Purpose::Details => self.chat().page(&choice.preview),
            },
            (KeyCode::Char('x'), true, Some(Choice { command, .. }))
                if purpose == Purpose::Details && !command.is_empty() =>
            {
                // Doing it again would take back the taking back.
                self.chat()
                    .details
                    .iter_mut()
                    .filter(|detail| detail.command == command)
                    .for_each(|detail| detail.command.clear());
                command.lines().for_each(|line| self.say(line.into(), None));
            }
            (code, ..) => {
                let _ = code == KeyCode::Enter || picker.key(key) || query.key(key);
                return;
            }
        }
        self.menu = None;
    }

    fn recall(&mut self, is_older: bool) {
        let (at, draft) =
            self.recalled.take().unwrap_or_else(|| (self.history.len(), self.chats[self.front].editor.text().into()));
        let at = if is_older { at.saturating_sub(1) } else { at + 1 };
        let text = self.history.get(at).cloned();
        self.chat().editor.set(text.as_ref().unwrap_or(&draft));
        self.recalled = text.map(|_| (at, draft));
    }

    fn submit(&mut self) {
        let chat = &mut self.chats[self.front];
        let first = chat.editor.text().split_whitespace().next().unwrap_or_default().to_lowercase();
        let is_command = self.commands.choices.iter().any(|choice| choice.command.trim_end() == first);
        if let Some(question) = chat.questions.front().filter(|_| !is_command) {
            let was_selected = question.is_selected();
            let Some((answer, label)) =
                question.answer(&mut chat.editor).map(|(answer, label)| (answer, label.to_owned()))
            else {
                return;
            };
            chat.questions.pop_front();
            (!label.is_empty()).then(|| chat.said(&label, "› "));
            // The words go first, so that the model has them when it hears of the refusal.
            (!was_selected).then(|| self.send_draft());
            return self.chat().send(answer);
        }
        self.send_draft();
    }

    fn send_draft(&mut self) {
        let chat = &mut self.chats[self.front];
        let typed = chat.editor.whole(LONGEST_SHOWN.0);
        let (text, attachment) = chat.editor.take();
        if text.trim().is_empty() {
            return;
        }
        chat.queued.extend((chat.work.is_some() && !text.starts_with('/')).then(|| text.clone()));
        self.history.retain(|earlier| *earlier != typed);
        self.history.push(typed);
        self.recalled = None;
        self.say(text, attachment);
    }
}
