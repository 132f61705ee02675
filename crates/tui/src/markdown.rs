//! Markdown as it streams. Each line is drawn for good once it ends, so the work does not grow with the reply;
//! only a table waits for its last row. The price is that emphasis cannot span two lines.

use anstyle::Style;
use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

use crate::highlight::Code;
use crate::line::{ACCENT, BOLD, Block, DIM, Line, PLAIN};
use crate::table::Table;

/// Of the unfinished part, no more than this can be on a screen.
const MOST_PENDING: usize = 4000;

#[derive(Default)]
pub struct Markdown {
    /// The line that has not ended.
    partial: String,
    /// The fence that is open, and its indentation.
    fence: Option<(String, usize, Code)>,
    /// Lines that may be a table's.
    rows: String,
}

pub fn render(text: &str) -> Vec<Block> {
    let (mut markdown, mut blocks) = (Markdown::default(), Vec::new());
    markdown.push(text, &mut blocks);
    markdown.finish(&mut blocks);
    blocks
}

fn indented(margin: usize, code: Line) -> Block {
    Block::Code(Line::led(&" ".repeat(margin + 2), PLAIN).then(code))
}

impl Markdown {
    pub fn push(&mut self, text: &str, blocks: &mut Vec<Block>) {
        for piece in text.split_inclusive('\n') {
            self.partial += piece;
            if piece.ends_with('\n') {
                let line = std::mem::take(&mut self.partial);
                self.take(line.trim_end_matches(['\n', '\r']), blocks);
            }
        }
    }

    pub fn finish(&mut self, blocks: &mut Vec<Block>) {
        if !self.partial.is_empty() {
            self.push("\n", blocks);
        }
        blocks.extend(tabulate(&std::mem::take(self).rows));
    }

    /// What is not finished, as it stands now.
    pub fn pending(&self) -> Vec<Block> {
        let end =
            self.partial.split_at(self.partial.ceil_char_boundary(self.partial.len().saturating_sub(MOST_PENDING))).1;
        match (&self.fence, end.trim_start()) {
            (Some((_, margin, _)), _) => {
                vec![indented(if end.starts_with(' ') { 0 } else { *margin }, Line::of(end, PLAIN))]
            }
            (_, start) if self.rows.len() > MOST_PENDING || (self.rows.is_empty() && start.starts_with('|')) => {
                vec![Block::Wrapped(Line::of("…", DIM))]
            }
            _ if !self.rows.is_empty() => tabulate(&self.rows),
            (_, start) if start.is_empty() || start.starts_with("``") => Vec::new(),
            _ => vec![Block::Wrapped(prose(end))],
        }
    }

    fn take(&mut self, line: &str, blocks: &mut Vec<Block>) {
        let text = line.trim_start_matches(' ');
        let (indent, marks) = (line.len() - text.len(), text.chars().next().filter(|c| "`~".contains(*c)));
        let (fence, info) = text.split_at(text.len() - marks.map_or(text, |mark| text.trim_start_matches(mark)).len());
        match &mut self.fence {
            Some((open, ..)) if fence.starts_with(&**open) && info.trim().is_empty() => self.fence = None,
            Some((_, margin, code)) => blocks.push(indented(*margin, code.line(line.split_at(indent.min(*margin)).1))),
            None if text.starts_with('|') => {
                // A bar inside code parts no cells.
                let parts = text.split('`').enumerate().map(|(at, part)| {
                    if at % 2 == 1 && text.matches('`').count().is_multiple_of(2) {
                        part.replace(r"\|", "|").replace('|', r"\|")
                    } else {
                        part.into()
                    }
                });
                self.rows += &(Vec::from_iter(parts).join("`") + "\n");
            }
            None => {
                blocks.extend(tabulate(&std::mem::take(&mut self.rows)));
                if fence.len() >= 3 && !info.contains('`') {
                    blocks.extend(matches!(blocks.last(), Some(Block::Code(_))).then(Block::blank));
                    self.fence = Some((
                        fence.into(),
                        indent,
                        Code::new(info.split([' ', ',']).find(|word| !word.is_empty()).unwrap_or_default()),
                    ));
                } else if !text.trim().is_empty() || blocks.last().is_none_or(|last| !last.is_blank()) {
                    blocks.push(Block::Wrapped(prose(line)));
                }
            }
        }
    }
}

/// Turns the events of text within a line into spans.
#[derive(Default)]
struct Inline {
    line: Line,
    styles: Vec<Style>,
    /// The addresses of those that are open.
    links: Vec<String>,
}

impl Inline {
    fn take(&mut self, event: Event<'_>) {
        let style = self.styles.last().copied().unwrap_or(PLAIN);
        match event {
            Event::Text(text) | Event::Html(text) | Event::InlineHtml(text) => {
                self.line.push(if &*text == "<br>" { " " } else { text.trim_end_matches('\n') }, style)
            }
            Event::Code(code) => self.line.push(&code, ACCENT),
            Event::TaskListMarker(is_done) => self.line.push(if is_done { "[x] " } else { "[ ] " }, DIM),
            Event::Start(Tag::Strong | Tag::Heading { .. }) => self.styles.push(style.bold()),
            Event::Start(Tag::Emphasis) => self.styles.push(style.italic()),
            Event::Start(Tag::Strikethrough) => self.styles.push(style.strikethrough()),
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                self.links.push(dest_url.to_string())
            }
            Event::End(
                TagEnd::Strong | TagEnd::Heading(_) | TagEnd::TableHead | TagEnd::Emphasis | TagEnd::Strikethrough,
            ) => drop(self.styles.pop()),
            // The address is always shown, so that words cannot pass for another one.
            Event::End(TagEnd::Link | TagEnd::Image) => {
                let address = self.links.pop().unwrap_or_default();
                let is_shown = self.line.spans.last().is_some_and(|(words, _)| words.ends_with(&address));
                (!is_shown).then(|| self.line.push(&format!(" ({address})"), DIM));
            }
            _ => {}
        }
    }
}

/// As CommonMark has it, except that `__init__`, `a*b*c`, `C:\_x` and `\(x\)` keep their characters.
fn parse(source: &str, options: Options) -> impl Iterator<Item = Event<'_>> {
    let mut read = 0;
    Parser::new_ext(source, options | Options::ENABLE_STRIKETHROUGH).into_offset_iter().map(move |(event, place)| {
        let (before, inside, after) = (
            source.split_at(place.start).0,
            source.get(place.clone()).unwrap_or_default(),
            source.split_at(place.end).1,
        );
        let is_name = inside.starts_with("__") && !inside.contains(' ');
        let is_product = before.ends_with(|c: char| c.is_ascii_alphanumeric())
            && after.starts_with(|c: char| c.is_ascii_alphanumeric());
        match event {
            Event::Start(Tag::Emphasis) | Event::End(TagEnd::Emphasis) if is_product => Event::Text("*".into()),
            Event::Start(Tag::Strong) | Event::End(TagEnd::Strong) if is_name || is_product => {
                Event::Text(inside.split_at(2).0.into())
            }
            Event::Text(text) => {
                let is_escaped = std::mem::replace(&mut read, place.end) < place.start && before.ends_with('\\');
                Event::Text(if is_escaped && !text.starts_with(['*', '|', '`']) {
                    format!("\\{text}").into()
                } else {
                    text
                })
            }
            event => event,
        }
    })
}

/// One line that is neither code nor a table's.
pub fn prose(line: &str) -> Line {
    let text = line.trim_start();
    let (mut inline, mut number) = (Inline::default(), None);
    let (mut lead, mut hang) =
        (line.split_at(line.len() - text.len()).0.to_owned(), " ".repeat(line.len() - text.len()));
    for event in parse(text, Options::ENABLE_TASKLISTS) {
        let mark = match event {
            Event::Start(Tag::BlockQuote(_)) => "│ ".into(),
            Event::Start(Tag::Item) => number.map_or("• ".into(), |number| format!("{number}. ")),
            Event::Rule => "─".repeat(12),
            Event::Start(Tag::List(start)) => {
                number = start;
                continue;
            }
            event => {
                inline.take(event);
                continue;
            }
        };
        hang += &if mark == "│ " { mark.clone() } else { " ".repeat(mark.chars().count()) };
        lead += &mark;
    }
    // Such as a link's definition, for which the parser gives nothing.
    let words =
        if inline.line.spans.is_empty() && lead.trim().is_empty() { Line::of(text, PLAIN) } else { inline.line };
    Line { hang: (hang, DIM), ..Line::of(if text.is_empty() { "" } else { &lead }, DIM).then(words) }
}

fn tabulate(rows: &str) -> Vec<Block> {
    let (mut table, mut inline) = (Table::default(), Inline::default());
    for event in parse(rows, Options::ENABLE_TABLES) {
        match event {
            Event::Start(Tag::Table(alignments)) => table.alignments = alignments,
            Event::Start(Tag::TableRow) => table.rows.push(Vec::new()),
            Event::Start(Tag::TableHead) => {
                table.rows.push(Vec::new());
                inline.styles.push(BOLD);
            }
            Event::Start(Tag::Paragraph) => return rows.lines().map(|line| Block::Wrapped(prose(line))).collect(),
            Event::End(TagEnd::TableCell) => {
                table.rows.last_mut().into_iter().for_each(|row| row.push(std::mem::take(&mut inline.line)))
            }
            event => inline.take(event),
        }
    }
    Vec::from_iter((!table.rows.is_empty()).then_some(Block::Table(table)))
}
