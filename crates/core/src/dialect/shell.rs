//! One shell command a turn, for models too small to follow tool schemas.
//!
//! Such a model cannot escape JSON, and answers from imagination unless it is made to look. So a
//! reply opens with its kind, a command is a code block, and the kinds that may come next are
//! decided here and enforced while decoding.

use serde_json::{Value, json};

use super::{Fit, Plain, push, recipes};
use crate::model::{Call, Cut, Message, ModelError, Reply, Request};
use crate::text::{one_line, paragraphs};
use crate::tool::Output;

pub const MOST_TOKENS: usize = 600;
const MOST_TRIES: usize = 4;

/// A message's context begins with this and the workspace's files.
pub const LISTING: &str = "Files: ";
/// There, these follow the name of a file that the user mentioned.
pub const WHOLE: &str = " contains:\n";
pub const START: &str = " starts with:\n";
pub const MISSING: &str = " does not exist yet.";
/// A line of the context that begins with this is from memory.
pub const KNOWN: &str = "Known: ";
/// The name under which commands find piped input.
pub const INPUT: &str = "$TMPDIR/input";

const CHANGING: &str = "append change copy create delete fix make move remove rename replace set update";
const CLOSE: &str = "\n```";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Look,
    Change,
    Script,
    Chat,
}

use Kind::{Change, Chat, Look, Script};

impl Kind {
    const ALL: [Self; 4] = [Look, Change, Script, Chat];

    fn opening(self) -> &'static str {
        match self {
            Look => "Look:\n```bash\n",
            Change => "Change:\n```bash\n",
            Script => "Script:\n```bash\ncat > ",
            Chat => "Chat: ",
        }
    }

    /// A call's id begins with the kind under which it was made.
    fn of(call: &Call) -> Self {
        Self::ALL.into_iter().find(|kind| call.id.starts_with(&format!("{kind:?}"))).unwrap_or(Change)
    }

    /// The kinds that can answer a message. Left to itself, the model overwrites a file when asked
    /// about it, does sums in its head, and says that it wrote a file that it only thought of.
    fn for_message(text: &str, context: &str) -> Vec<Self> {
        let text = text.to_lowercase();
        let words: Vec<_> = text.split(|c: char| !c.is_alphanumeric()).collect();
        let asks = ["how", "what", "which", "who", "when", "where", "why"];
        let opens_question = |sentence: &str| {
            sentence.split([' ', '\'']).find(|word| !word.is_empty()).is_some_and(|word| asks.contains(&word))
        };
        let last_sentence =
            [". ", ": ", "! ", "\n"].iter().fold(text.trim(), |text, stop| text.rsplit(stop).next().unwrap_or(text));
        let is_new = context.contains(MISSING);
        let is_question = opens_question(last_sentence) && (text.trim().ends_with('?') || last_sentence == text.trim());
        let has_figures = words.iter().filter(|word| word.parse::<u64>().is_ok()).count() > 1;
        let is_question = is_question || (context.contains(INPUT) && !is_new);
        let is_program = is_new && ["script", "program"].iter().any(|word| words.contains(word));
        let is_about_files = is_new || context.contains(WHOLE) || context.contains(START);
        let mentions_files = ["file", "files", "folder", "directory"].iter().any(|word| words.contains(word));
        let verb = words.iter().find(|word| !["", "please", "can", "could", "would", "you"].contains(word));
        let is_order = (is_about_files || mentions_files)
            && verb.is_some_and(|verb| CHANGING.split(' ').any(|known| known == *verb));
        let is_source =
            is_program && [".py", ".sh"].iter().any(|ending| context.contains(&format!("{ending}{MISSING}")));
        let fits = |kind: &Self| match kind {
            Look => is_question || !(is_new || is_order),
            Change => !is_question && !is_source,
            Script => !is_question && (is_program || !(is_about_files || mentions_files)),
            Chat => !is_about_files && !mentions_files && !has_figures,
        };
        Self::ALL.into_iter().filter(fits).collect()
    }
}

/// The kinds of reply that a message may get, and the tips that go with it.
fn guide(text: &str, context: &str) -> (Vec<Kind>, Vec<String>) {
    let mut kinds = Kind::for_message(text, context);
    // Given the choice, the model searches the files for what it has just been told.
    if kinds == [Look, Chat] && context.lines().any(|line| line.starts_with(KNOWN)) {
        kinds = vec![Chat];
    }
    let tips = recipes::for_request(text, context, &mut kinds);
    (kinds, tips)
}

/// What to tell the model if a command got it nowhere.
fn setback(call: &Call, output: &Output, context: &str) -> Option<&'static str> {
    let printed = output.body.text.trim();
    let is_look = Kind::of(call) == Look;
    if output.blocked.is_some() {
        None
    } else if output.failed && !printed.is_empty() && printed != "0" {
        Some("The command failed. Try a different command for:")
    } else if !output.changes.is_empty() || (!printed.is_empty() && (is_look || !context.contains(MISSING))) {
        None
    } else if is_look {
        Some("Nothing found. Search for one word only, or read the whole file with cat, for:")
    } else {
        Some("No file changed. Try a different command for:")
    }
}

/// The commands since the last one that got somewhere, or since the user spoke. Newest first.
fn fruitless<'a>(request: &'a Request<'_>) -> Vec<(&'a Call, &'a Output)> {
    let context = request.messages.iter().rev().find_map(|message| match message {
        Message::User { context, .. } => Some(context.as_str()),
        _ => None,
    });
    let turns = request.messages.rchunks_exact(2).map_while(|turn| match turn {
        [Message::Assistant(reply), Message::Tool { output, .. }] => Some((reply.calls.first()?, output)),
        _ => None,
    });
    turns.take_while(|(call, output)| setback(call, output, context.unwrap_or_default()).is_some()).collect()
}

/// Ends a task that is going nowhere, since the model would claim success if it were asked.
pub fn check_patience(request: &Request<'_>) -> Result<(), ModelError> {
    let tries = fruitless(request);
    // The first result has none of the advice that later ones gather.
    let Some((_, first)) = tries.last().filter(|_| tries.len() >= MOST_TRIES) else { return Ok(()) };
    Err(ModelError::Failed(format!(
        "None of {MOST_TRIES} commands did the job. The first gave: {}\nThis model is small: name the files, or run \
         `prentice setup` to choose a larger one.",
        one_line(&first.to_text(), 80)
    )))
}

/// What the next reply may be.
pub struct Shape {
    /// With none, it is the answer.
    kinds: Vec<Kind>,
    pub temperature: f32,
}

impl Shape {
    pub fn of(request: &Request<'_>) -> Self {
        match (&fruitless(request)[..], request.messages.last()) {
            // The likeliest command has failed already.
            ([(call, _), earlier @ ..], _) => {
                Self { kinds: vec![Kind::of(call)], temperature: (earlier.len() as f32 * 0.7).min(1.2) }
            }
            (_, Some(Message::User { text, context, .. })) => Self { kinds: guide(text, context).0, temperature: 0.0 },
            _ => Self { kinds: Vec::new(), temperature: 0.0 },
        }
    }

    /// How `text` stands as a reply, or as the start of one.
    pub fn fit(&self, text: &str) -> Fit {
        let prose = |text: &str| match text.chars().next() {
            None => Fit::Part,
            Some('`' | '\n') => Fit::No,
            Some(_) => Fit::Open,
        };
        match self.kinds.iter().find_map(|kind| Some((kind, text.strip_prefix(kind.opening())?))) {
            Some((Chat, answer)) => prose(answer),
            Some((_, command)) if command.starts_with(['`', '#', '\n']) => Fit::No,
            Some((_, command)) => {
                match command.find('`').map(|at| command.split_at(command.floor_char_boundary(at - 1)).1) {
                    None => Fit::Part,
                    Some(CLOSE) => Fit::Whole,
                    Some(end) if CLOSE.starts_with(end) => Fit::Part,
                    Some(_) => Fit::No,
                }
            }
            None if self.kinds.is_empty() => prose(text),
            None if self.kinds.iter().any(|kind| kind.opening().starts_with(text)) => Fit::Part,
            None => Fit::No,
        }
    }

    /// The same rule as GBNF, for llama.cpp.
    pub fn grammar(&self) -> String {
        let prose = r"[^`\n] [^\x00]*";
        let choice = |kind: &Kind| match kind {
            Chat => format!("{} {prose}", json!(kind.opening())),
            _ => format!(r"{} [^`#\n] [^`]* {}", json!(kind.opening()), json!(CLOSE)),
        };
        let choices: Vec<_> = self.kinds.iter().map(choice).collect();
        format!("root ::= {}", if choices.is_empty() { prose.into() } else { choices.join(" | ") })
    }
}

/// The part of a reply, whole or not, that is for the user.
pub fn prose(text: &str) -> &str {
    let is_markup = Kind::ALL.iter().any(|kind| kind.opening().starts_with(text) || text.starts_with(kind.opening()));
    text.strip_prefix(Chat.opening()).unwrap_or(if is_markup { "" } else { text })
}

pub fn extract(reply: &mut Reply, request: &Request<'_>) {
    let text = reply.text.trim();
    let kind = Shape::of(request).kinds.into_iter().find(|kind| *kind != Chat && text.starts_with(kind.opening()));
    if let Some((kind, (script, _))) =
        kind.zip(text.split_once("```bash\n").and_then(|(_, rest)| rest.split_once(CLOSE)))
    {
        let is_meant = |word: &str| {
            request.messages.iter().any(|message| match message {
                Message::User { text, context, .. } => text.contains(word) || context.contains(word),
                _ => false,
            })
        };
        if kind != Script && recipes::placeholders(script).any(|word| !is_meant(word)) {
            reply.cut = Some(Cut::Unfilled);
        }
        let id = format!("{kind:?}{:08x}", std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()) as u32);
        reply.calls.push(Call { id, name: "code_run".into(), arguments: json!({ "script": script }).to_string() });
    }
    reply.text = prose(text).into();
}

/// `opens` says that the reply is the first to a message.
pub fn write_reply(reply: &Reply, opens: bool) -> String {
    let Some(call) = reply.calls.first() else {
        return format!("{}{}", if opens { Chat.opening() } else { "" }, reply.text);
    };
    format!("{:?}:\n```bash\n{}{CLOSE}", Kind::of(call), script(call))
}

/// A call that another model made to another tool is shown as a comment.
fn script(call: &Call) -> String {
    let arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
    arguments["script"].as_str().map_or_else(|| format!("# {} {arguments}", call.name), Into::into)
}

pub fn write(request: &Request<'_>) -> Vec<Plain> {
    let mut chat = Vec::new();
    for turn in include_str!("../prompts/shell.md").split("\n## ").skip(1) {
        let (role, content) = turn.split_once('\n').unwrap_or_default();
        push(&mut chat, role, content.trim().into());
    }
    let (mut orders, mut asked, mut call, mut opens) = (request.orders, ("", ""), None, false);
    for message in &request.messages {
        match message {
            Message::User { text, context, .. } => {
                let tips = guide(text, context).1;
                let tips = if tips.is_empty() { String::new() } else { format!("Tips:\n{}", tips.join("\n")) };
                push(
                    &mut chat,
                    "user",
                    paragraphs([std::mem::take(&mut orders), context, &tips, &format!("Message: {text}")]),
                );
                (asked, opens) = ((text.as_str(), context.as_str()), true);
            }
            Message::Assistant(reply) => {
                push(&mut chat, "assistant", write_reply(reply, std::mem::take(&mut opens)));
                call = reply.calls.first();
            }
            Message::Tool { output, .. } => {
                push(
                    &mut chat,
                    "user",
                    write_result(output, asked.0, call.and_then(|call| setback(call, output, asked.1))),
                );
            }
        }
    }
    chat
}

fn write_result(output: &Output, task: &str, setback: Option<&str>) -> String {
    let printed = Some(output.body.text.trim()).filter(|text| !text.is_empty()).map(|text| format!("Output:\n{text}"));
    let capitalise =
        |change: &String| change.chars().take(1).flat_map(char::to_uppercase).chain(change.chars().skip(1)).collect();
    // Told of both ends of a move, the model reports a deletion.
    let is_move = output.changes.iter().any(|change| change.starts_with("created"));
    let changes = output.changes.iter().filter(|change| !(is_move && change.starts_with("deleted")));
    let next = match setback {
        Some(setback) => format!("{setback} {task}"),
        None if output.blocked.is_some() => "Say that this was not allowed.".into(),
        None if output.changes.is_empty() => format!("Answer with the value from the output: {task}"),
        None => "Say what you did.".into(),
    };
    printed.into_iter().chain(changes.map(capitalise)).chain([next]).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_question_cannot_be_answered_by_a_change_nor_a_new_file_by_a_look() {
        assert_eq!(Kind::for_message("a.txt has my songs. How many?", "a.txt contains:\nx"), [Look]);
        assert_eq!(Kind::for_message("What does rm -rf do?", ""), [Look, Chat]);
        assert_eq!(Kind::for_message("Can you put that in b.txt?", "b.txt does not exist yet."), [Change]);
    }

    #[test]
    fn a_command_ends_at_its_closing_fence_and_not_before() {
        let (shape, reply) = (Shape { kinds: vec![Look, Chat], temperature: 0.0 }, "Look:\n```bash\necho 한\n```");
        assert!(reply.char_indices().all(|(end, _)| shape.fit(reply.split_at(end).0) == Fit::Part));
        assert_eq!(
            [reply, "Chat: hi", "Change", "Look:\n```bash\n한`"].map(|text| shape.fit(text)),
            [Fit::Whole, Fit::Open, Fit::No, Fit::No]
        );
    }
}
