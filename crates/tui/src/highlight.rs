//! Colouring code, a line at a time.

use anstyle::AnsiColor;
use synoptic::{Highlighter, TokOpt};

use crate::line::{ACCENT, BAD, DIM, GOOD, Line, MEMORY, PLAIN};

/// A longer line is no code that people read, and takes long.
const LONGEST: usize = 400;
const NAMES: [(&str, &str); 10] = [
    ("rs", "rust"),
    ("py", "python python3"),
    ("js", "javascript jsx node mjs"),
    ("ts", "typescript"),
    ("sh", "shell zsh console"),
    ("go", "golang"),
    ("kt", "kotlin"),
    ("cs", "csharp"),
    ("hs", "haskell"),
    ("json", "jsonc jsonl"),
];

pub enum Code {
    Plain,
    Diff,
    /// With the number of lines that it has had.
    Known(Box<Highlighter>, usize),
}

impl Code {
    pub fn new(language: &str) -> Self {
        let language = language.to_lowercase();
        let extension = NAMES.iter().find(|(_, names)| names.split(' ').any(|name| name == language));
        match extension.map_or(&*language, |(extension, _)| extension) {
            "diff" | "patch" => Self::Diff,
            "" => Self::Plain,
            extension => {
                synoptic::from_extension(extension, 4).map_or(Self::Plain, |known| Self::Known(Box::new(known), 0))
            }
        }
    }

    pub fn line(&mut self, text: &str) -> Line {
        let plain = Line::of(text, PLAIN);
        match self {
            Self::Diff => Line::of(
                text,
                [("+", GOOD), ("-", BAD), ("@@", DIM)]
                    .iter()
                    .find(|(mark, _)| text.starts_with(mark))
                    .map_or(PLAIN, |(_, style)| *style),
            ),
            Self::Known(highlighter, count) if text.len() <= LONGEST => {
                let text = plain.text();
                highlighter.append(&text);
                *count += 1;
                let coloured =
                    highlighter.line(*count - 1, &text).into_iter().fold(Line::default(), |line, token| match token {
                        TokOpt::None(text) => line.with(&text, PLAIN),
                        TokOpt::Some(text, kind) => line.with(
                            &text,
                            match &*kind {
                                "comment" => DIM,
                                "string" | "character" => GOOD,
                                "keyword" | "tag" | "header" | "table" => MEMORY,
                                "digit" | "boolean" | "attribute" | "key" => ACCENT,
                                "function" | "macro" => AnsiColor::Blue.on_default(),
                                _ => PLAIN,
                            },
                        ),
                    });
                // Colour must never cost a character.
                if coloured.text() == text { coloured } else { plain }
            }
            _ => plain,
        }
    }
}
