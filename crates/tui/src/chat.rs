//! One conversation as it is shown: its events become finished blocks, and a few live rows.

use std::collections::VecDeque;
use std::time::Instant;

use prentice_core::protocol::{Choice, Command, Event, Outcome, Report, Status};
use prentice_core::text::{count, fenced, head, money, paragraphs, some_of, span};
use serde_json::Value;

use crate::editor::Editor;
use crate::highlight::Code;
use crate::line::{ACCENT, BAD, BOLD, Block, DIM, GOOD, Line, MEMORY, PLAIN, WARNING};
use crate::markdown::{self, Markdown};
use crate::question::Question;
use crate::{Link, words};

/// How many blocks and details are kept once they are written, for coming back to the conversation.
const KEPT: usize = 200;
const MOST_DIFF_LINES: usize = 14;
const MOST_SAID_LINES: usize = 20;
const SPINNER: [&str; 10] = ["⠋", "⠙", "⠹", "⠸", "⠼", "⠴", "⠦", "⠧", "⠇", "⠏"];

/// A blank line parts two things of different kinds.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Said,
    Text,
    /// Steps, notices and memory.
    Brief,
    Whole,
}

struct Step {
    number: u32,
    line: Line,
    /// The call, as Markdown.
    call: String,
    diffs: Vec<(String, String)>,
}

pub struct Work {
    started: Instant,
    label: String,
    /// The end of what the model is thinking.
    thought: String,
}

pub struct Chat {
    pub link: Link,
    pub has_ended: bool,
    pub status: Status,
    pub editor: Editor,
    pub blocks: Vec<Block>,
    /// How many of them are on the screen.
    pub written: usize,
    /// What can be opened, the oldest first. Each line of a command takes a part of it back.
    pub details: Vec<Choice>,
    /// Each with the draft that was put aside for it.
    pub questions: VecDeque<(Question, Option<Editor>)>,
    pub work: Option<Work>,
    last: Option<Kind>,
    markdown: Markdown,
    steps: Vec<Step>,
}

impl Chat {
    pub fn new(link: Link) -> Self {
        let (status, editor, blocks, details, questions, markdown, steps) = Default::default();
        Self {
            link,
            has_ended: false,
            status,
            editor,
            blocks,
            written: 0,
            details,
            questions,
            work: None,
            last: None,
            markdown,
            steps,
        }
    }

    pub fn send(&self, command: Command) {
        let _ = self.link.commands.send(command);
    }

    fn begin(&mut self, kind: Kind) {
        if self.last != Some(kind) || kind == Kind::Whole {
            self.markdown.finish(&mut self.blocks);
            self.blocks.last().is_none_or(|last| !last.is_blank()).then(|| self.blocks.push(Block::blank()));
        }
        self.last = Some(kind);
    }

    /// Ends the text that is streaming.
    pub fn settle(&mut self) {
        self.markdown.finish(&mut self.blocks);
        self.last = self.last.map(|kind| if kind == Kind::Text { Kind::Whole } else { kind });
    }

    fn lines(&mut self, kind: Kind, mark: Line, text: &str, style: anstyle::Style) {
        self.begin(kind);
        let margin = Line::led(&mark.hang.0, PLAIN);
        let lines =
            text.lines().enumerate().map(|(at, line)| if at == 0 { &mark } else { &margin }.clone().with(line, style));
        self.blocks.extend(lines.map(Block::Wrapped));
    }

    pub fn notice(&mut self, text: &str) {
        self.lines(Kind::Brief, Line::led("! ", WARNING.bold()), text, PLAIN);
    }

    pub fn said(&mut self, text: &str, mark: &str) {
        let shown = String::from_iter(head(text, 2000).split_inclusive('\n').take(MOST_SAID_LINES));
        self.settle();
        self.lines(
            Kind::Said,
            Line::led(mark, ACCENT.bold()),
            &format!("{shown}{}", if shown.len() < text.len() { "…" } else { "" }),
            BOLD,
        );
    }

    /// It does not cut into a reply that is streaming: the line that has not ended follows it.
    pub fn page(&mut self, text: &str) {
        let streaming = std::mem::take(&mut self.markdown);
        let was_text = self.last == Some(Kind::Text);
        self.begin(Kind::Whole);
        self.blocks.extend(markdown::render(text.trim_end()));
        if was_text {
            self.blocks.push(Block::blank());
            (self.markdown, self.last) = (streaming, Some(Kind::Text));
        }
    }

    fn label(&mut self, label: &str) {
        let work = self.work.get_or_insert_with(|| Work {
            started: Instant::now(),
            label: String::new(),
            thought: String::new(),
        });
        label.clone_into(&mut work.label);
    }

    pub fn take(&mut self, event: Event) {
        match event {
            Event::Waiting => {
                self.settle();
                self.label("Waiting for the model");
                self.work.iter_mut().for_each(|work| work.thought.clear());
            }
            Event::Reasoning { text } => {
                self.label("Thinking");
                self.work.iter_mut().for_each(|work| {
                    work.thought = prentice_core::text::tail(&format!("{}{text}", work.thought), 100).into()
                });
            }
            Event::Text { text } if self.last != Some(Kind::Text) && text.trim().is_empty() => {}
            Event::Text { text } => {
                let text = if self.last == Some(Kind::Text) { &text } else { text.trim_start() };
                self.label("Writing");
                self.begin(Kind::Text);
                self.markdown.push(text, &mut self.blocks);
            }
            Event::Progress { label, done, total, .. } if self.work.is_some() => {
                self.label(&(done * 100).checked_div(total).map_or(label.clone(), |share| format!("{label} {share}%")));
            }
            Event::Call { step, name, arguments, subject } => {
                self.settle();
                let line = Line::of(&name, BOLD).with(&format!(" {}", words::subject(&subject)), PLAIN);
                self.steps.push(Step { number: step, line, call: call(&arguments), diffs: Vec::new() });
            }
            Event::Diff { path, diff } => {
                self.steps.last_mut().into_iter().for_each(|step| step.diffs.push((path.clone(), diff.clone())))
            }
            Event::Output { step, text, failed } => self.step(step, &text, failed),
            Event::Notice { text } => self.notice(&text),
            Event::Memory { text, evidence, undo } => {
                self.begin(Kind::Brief);
                let hint = if evidence.is_empty() && undo.is_empty() { "" } else { "  Ctrl+O" };
                self.blocks.push(Block::Brief(Line::of("◆ ", MEMORY).with(&text, DIM), Line::of(hint, DIM)));
                let preview = if evidence.is_empty() { prentice_core::text::escaped(&text) } else { evidence };
                self.details.push(Choice { preview, ..Choice::new(&format!("◆ {text}"), "", undo.join("\n")) });
            }
            Event::Question { id, question, choices } => {
                self.lines(Kind::Whole, Line::led("? ", ACCENT.bold()), &question, BOLD);
                self.questions.push_back((Question::new(id, Some(choices)), None));
            }
            Event::GrantRequest { id, access, reason } => {
                self.begin(Kind::Whole);
                let mut code = Code::new(if reason.contains("\n@@ ") { "diff" } else { "sh" });
                self.blocks
                    .extend(reason.lines().map(|line| Block::Code(Line::led("  ", PLAIN).then(code.line(line)))));
                self.blocks.push(Block::Wrapped(Line::led("? ", ACCENT.bold()).with(&words::request(&access), BOLD)));
                self.questions.push_back((Question::new(id, None), None));
            }
            Event::Result(report) => self.finish(&report),
            Event::Status(status) => self.status = status,
            Event::Said { text, steers } => self.said(&text, if steers { "↳ " } else { "› " }),
            Event::Unread { text } => {
                let draft = paragraphs([&*text, self.editor.text()]);
                self.editor.set(&draft);
            }
            Event::Page { text } => self.page(&text),
            _ => {}
        }
    }

    /// Forgets what has long been written.
    pub fn trim(&mut self) {
        if self.written > 2 * KEPT {
            self.blocks.drain(..self.written - KEPT);
            self.written = KEPT;
        }
        self.details.drain(..self.details.len().saturating_sub(KEPT));
    }

    fn step(&mut self, number: u32, text: &str, failed: bool) {
        let Some(at) = self.steps.iter().position(|step| step.number == number) else { return };
        let Step { line, call, diffs, .. } = self.steps.remove(at);
        let (line, outcome) =
            (if failed { Line::of("✗ ", BAD) } else { Line::of("✓ ", GOOD) }.then(line), words::outcome(text, failed));
        let hunks = |diff: &str| String::from_iter(diff.split_inclusive('\n').skip(2));
        let whole = Vec::from_iter(diffs.iter().map(|(_, diff)| fenced("diff", diff)));
        let preview = paragraphs([&*call, &fenced("", text)].into_iter().chain(whole.iter().map(String::as_str)));
        self.details.push(Choice { preview, ..Choice::new(&line.text(), &outcome, String::new()) });
        self.begin(Kind::Brief);
        self.blocks.push(Block::Brief(
            line,
            Line::of(&if outcome.is_empty() { outcome } else { format!(" · {outcome}") }, DIM),
        ));
        let mut lines = Vec::new();
        for (path, diff) in &diffs {
            lines.extend((diffs.len() > 1).then(|| Line::of(path, BOLD)));
            let hunks = hunks(diff);
            let shown = hunks.lines().skip(1).filter(|line| !line.starts_with('\\'));
            lines.extend(shown.map(|line| {
                if line.starts_with("@@") {
                    Line::of("⋮", DIM)
                } else if line.starts_with(' ') {
                    Line::of(head(line, 100), DIM)
                } else {
                    Code::Diff.line(head(line, 100))
                }
            }));
        }
        let rest = lines
            .len()
            .checked_sub(MOST_DIFF_LINES + 2)
            .map(|rest| Line::of(&format!("… {} more, under Ctrl+O", count(rest + 2, "line")), DIM));
        lines.truncate(if rest.is_some() { MOST_DIFF_LINES } else { usize::MAX });
        self.blocks.extend(
            lines.into_iter().chain(rest).map(|line| Block::Brief(Line::of("  ", PLAIN).then(line), Line::default())),
        );
    }

    /// Takes the first question away, and gives the user their draft back.
    pub fn close_question(&mut self) {
        self.questions.pop_front().and_then(|(_, draft)| draft).into_iter().for_each(|draft| self.editor = draft);
    }

    fn finish(&mut self, report: &Report) {
        self.settle();
        while let Some(number) = self.steps.first().map(|step| step.number) {
            self.step(number, "interrupted", true);
        }
        (0..self.questions.len()).for_each(|_| self.close_question());
        let took = self.work.take().map(|work| work.started.elapsed());
        match (report.outcome, &report.reason) {
            (Outcome::Cancelled, _) => self.lines(
                Kind::Brief,
                Line::led("■ ", WARNING),
                "Interrupted. Say what to do instead, or “go on”.",
                DIM,
            ),
            (outcome, Some(reason)) => {
                self.lines(
                    Kind::Brief,
                    Line::led("■ ", if outcome == Outcome::Failed { BAD } else { WARNING }),
                    reason,
                    PLAIN,
                );
            }
            _ => {}
        }
        if report.steps > 0 {
            let facts = [
                Some(count(report.steps as usize, "step")),
                took.map(span),
                (report.usage.cost > 0.0).then(|| money(report.usage.cost)),
            ];
            let undo = (!report.changed.is_empty()).then(|| format!("/undo puts back {}", some_of(&report.changed, 3)));
            self.lines(
                Kind::Brief,
                Line::default(),
                &Vec::from_iter(facts.into_iter().chain([undo]).flatten()).join(" · "),
                DIM,
            );
        }
    }

    /// The text that is streaming, and what is going on.
    pub fn draw(&self, room: usize) -> Vec<Line> {
        let mut lines = Vec::from_iter(self.markdown.pending().iter().flat_map(|block| block.lay_out(room, false)));
        let Some(work) = self.work.as_ref().filter(|_| self.questions.is_empty()) else { return lines };
        let (elapsed, is_parted) = (work.started.elapsed(), !lines.is_empty() || self.last != Some(Kind::Brief));
        lines.extend(
            (is_parted && !(lines.is_empty() && self.blocks.last().is_some_and(Block::is_blank))).then(Line::default),
        );
        let spinner = Line::of(SPINNER[(elapsed.as_millis() / 100) as usize % SPINNER.len()], ACCENT).with(" ", PLAIN);
        let time = Line::of(&format!(" · {} s · Esc interrupts", elapsed.as_secs()), DIM);
        let thought = work.thought.lines().rfind(|line| !line.trim().is_empty()).filter(|_| work.label == "Thinking");
        let idle = Line::of(&work.label, PLAIN)
            .with(&thought.map(|line| format!(": {}", line.trim())).unwrap_or_default(), DIM);
        let doing =
            self.steps.iter().take(4).map(|step| step.line.clone()).chain(self.steps.is_empty().then_some(idle));
        for (at, line) in doing.enumerate() {
            lines.extend(
                Block::Brief(spinner.clone().then(line), if at == 0 { time.clone() } else { Line::default() })
                    .lay_out(room, false),
            );
        }
        lines
    }
}

/// A script as code, and other arguments as they were written.
fn call(arguments: &str) -> String {
    let fields = serde_json::from_str::<Value>(arguments).unwrap_or_default();
    match fields["script"].as_str() {
        Some(script) => fenced(fields["language"].as_str().unwrap_or("sh"), script),
        None if fields["path"].is_string() => prentice_core::text::escaped(fields["path"].as_str().unwrap_or_default()),
        None => fenced("json", arguments),
    }
}
