//! `recall`: opening what was cut, and searching this conversation and the library.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::sync::Arc;

use async_trait::async_trait;
use prentice_core::history::{History, Item};
use prentice_core::library::Library;
use prentice_core::text::{decode, one_line, paragraphs, tail};
use prentice_core::tool::{Captured, Context, Output, Tool, ToolError, ToolSpec};
use serde::Deserialize;

use crate::page::{Wanted, page};
use crate::{fail, parse, spec};

const MOST_HITS: usize = 12;

pub struct Recall {
    pub abilities: Vec<ToolSpec>,
    pub library: Arc<dyn Library>,
}

/// Something that a handle opens.
struct Source<'a> {
    handle: String,
    text: &'a str,
    /// The file that has all of a text whose ends are in `text`.
    file: Option<&'a std::path::Path>,
    output: Option<&'a Output>,
}

impl<'a> Source<'a> {
    fn text(handle: String, text: &'a str) -> Self {
        Self { handle, text, file: None, output: None }
    }

    fn captured(handle: String, body: &'a Captured, output: Option<&'a Output>) -> Self {
        Self { handle, text: &body.text, file: body.spill.as_ref().map(|spill| spill.path.as_path()), output }
    }

    fn open(&self) -> io::Result<Box<dyn BufRead + 'a>> {
        Ok(match self.file {
            Some(path) => Box::new(BufReader::new(File::open(path)?)),
            None => Box::new(Cursor::new(self.text)),
        })
    }
}

/// Newest first. A search leaves out earlier recalls, which only repeat the rest, and the message at hand.
fn sources(history: &History, searching: bool) -> Vec<Source<'_>> {
    let mut sources = Vec::new();
    for item in &history.items {
        if let Item::User { number, said, .. } = item {
            let is_in_view = searching && *number == history.user_count();
            sources.extend((!is_in_view).then(|| Source::text(format!("user:{number}"), &said.text)));
            sources
                .extend(said.attachment.as_ref().map(|body| Source::captured(format!("input:{number}"), body, None)));
        }
        for step in item.steps().iter().filter(|step| !searching || step.call.name != "recall") {
            sources.push(Source::text(format!("call:{}", step.number), &step.call.arguments));
            sources.extend(
                step.output
                    .as_ref()
                    .map(|(output, _)| Source::captured(format!("step:{}", step.number), &output.body, Some(output))),
            );
        }
    }
    sources.reverse();
    sources
}

#[async_trait]
impl Tool for Recall {
    fn spec(&self) -> ToolSpec {
        spec("recall")
    }

    fn only_reads(&self, _: &str) -> bool {
        true
    }

    async fn call(&self, arguments: &str, context: &Context<'_>) -> Result<Output, ToolError> {
        #[derive(Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Arguments {
            query: Option<String>,
            id: Option<String>,
            summary: Option<bool>,
            start: Option<usize>,
            count: Option<usize>,
            offset: Option<u64>,
        }
        let Arguments { query, id, summary, start, count, offset } = parse(arguments)?;
        let [query, id] =
            [query, id].map(|text| text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()));
        let id = id.map(|id| id.to_lowercase());
        let unreadable = |error| ToolError::Failed(format!("the saved output cannot be read: {error}"));
        let mut sources = sources(context.history, id.is_none());
        sources.retain(|source| id.as_ref().is_none_or(|id| *id == source.handle));
        let output = match (query, id, sources.first()) {
            (_, Some(id), None) => {
                let ability = self.abilities.iter().find(|ability| ability.name == id).map(describe);
                match ability.or(self.library.open(&id, summary.unwrap_or(false), context).await?) {
                    Some(text) => Output::text(text),
                    None => {
                        return fail(format!(
                            "nothing has the id `{id}`. Ids look like step:7, call:7, user:1, input:1 or msg:40"
                        ));
                    }
                }
            }
            (Some(query), id, _) => {
                let elsewhere = if id.is_none() { self.library.search(&query).await? } else { String::new() };
                let here = self.search(&query.to_lowercase(), &sources).map_err(unreadable)?;
                let found = paragraphs([here.as_str(), &elsewhere]);
                Output::text(if found.is_empty() {
                    "Nothing has any of these words. A query is plain words, not a pattern."
                } else {
                    &found
                })
            }
            (None, Some(_), Some(source)) => {
                let wanted = Wanted { start, offset, count };
                let mut page = source.open().and_then(|text| page(text, &wanted, context.limit)).map_err(unreadable)?;
                page.footer.extend(
                    source.output.iter().filter(|output| output.failed).flat_map(|output| output.footer.clone()),
                );
                Output { image: source.output.and_then(|output| output.image.clone()), ..page }
            }
            (None, None, _) => return fail("give a query or an id"),
        };
        Ok(Output { is_echo: true, ..output })
    }
}

impl Recall {
    /// Abilities that have any of the words, then the lines that have most of them.
    fn search(&self, query: &str, sources: &[Source<'_>]) -> io::Result<String> {
        let words: Vec<_> =
            query.split(|c: char| c.is_whitespace() || c == '|').filter(|word| !word.is_empty()).collect();
        let mut hits: Vec<(usize, String)> = Vec::new();
        for source in sources {
            let (mut reader, mut bytes, mut number) = (source.open()?, Vec::new(), 1);
            while reader.by_ref().take(1 << 20).read_until(b'\n', &mut bytes)? > 0 {
                let line = decode(&bytes);
                let lower = line.to_lowercase();
                let score = words.iter().filter(|word| lower.contains(*word)).count();
                let rank = hits.partition_point(|(other, _)| *other >= score);
                if score > 0 && rank < MOST_HITS {
                    let at = line.floor_char_boundary(words.iter().find_map(|word| lower.find(word)).unwrap_or(0));
                    let excerpt = format!("{}{}", tail(line.split_at(at).0, 15), line.split_at(at).1);
                    hits.insert(rank, (score, format!("{} line {number}: {}", source.handle, one_line(&excerpt, 50))));
                    hits.truncate(MOST_HITS);
                }
                number += usize::from(bytes.ends_with(b"\n"));
                bytes.clear();
            }
        }
        let is_meant = |ability: &&ToolSpec| {
            words.iter().any(|word| word.len() > 3 && ability.description.to_lowercase().contains(word))
        };
        let abilities = self.abilities.iter().filter(is_meant).map(describe);
        Ok(abilities.chain(hits.into_iter().map(|(_, hit)| hit)).collect::<Vec<_>>().join("\n"))
    }
}

fn describe(ability: &ToolSpec) -> String {
    format!(
        "Ability `{}`, called by use: {} args: {}",
        ability.name, ability.description, ability.parameters["properties"]
    )
}
