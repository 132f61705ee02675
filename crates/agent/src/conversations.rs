//! Listing, reading, importing and deleting conversations.

use std::io::{BufRead, Read};
use std::path::Path;

use jiff::Timestamp;
use prentice_core::journal::Spoken;
use prentice_store::search::Kind;
use prentice_store::{Chat, Conversation, Message, Store, Summary};
use serde::Deserialize;
use serde_json::Value;

use crate::memory::Imported;
use crate::{Agent, Error, Result, Which, cannot};

const LONGEST_LINE: u64 = 256 << 20;
/// This much is stored at once, so that tasks that are running get their turn to write.
const BATCH_BYTES: usize = 2 << 20;

#[derive(Deserialize)]
struct Line {
    #[serde(default)]
    id: Value,
    #[serde(default)]
    time: Value,
    messages: Vec<Turn>,
}

#[derive(Deserialize)]
struct Turn {
    role: String,
    content: Value,
    #[serde(default)]
    id: Value,
    name: Option<String>,
    #[serde(default)]
    time: Value,
}

fn label(value: Value) -> Option<String> {
    value.as_str().map(Into::into).or_else(|| value.is_number().then(|| value.to_string()))
}

/// RFC 3339, a local date with or without a time, or seconds or milliseconds since 1970.
fn time(value: &Value) -> std::result::Result<Option<Timestamp>, String> {
    let local = |text: &str| jiff::tz::TimeZone::system().to_timestamp(text.parse().ok()?).ok();
    let read = match (value.as_str().map(str::trim), value.as_f64()) {
        _ if value.is_null() => return Ok(None),
        (Some(text), _) => text.parse().ok().or_else(|| local(text)),
        (_, number) => number.and_then(|number| {
            Timestamp::from_millisecond(if number < 1e11 { number * 1e3 } else { number } as i64).ok()
        }),
    };
    read.map(Some).ok_or_else(|| format!("{value} is not a time such as 2026-05-08T13:56:00Z"))
}

fn chat(line: &[u8]) -> std::result::Result<Chat, String> {
    let Line { id, time: began, messages } =
        serde_json::from_slice(line).map_err(|error| error.to_string().replace(" line 1 ", " "))?;
    let began = time(&began)?.unwrap_or_else(Timestamp::now);
    let message = |Turn { role, content, id, name, time: sent }| {
        let text = match content {
            Value::Array(parts) => {
                Vec::from_iter(parts.iter().filter_map(|part| part.as_str().or(part["text"].as_str()))).join("\n")
            }
            Value::String(text) => text,
            Value::Null => String::new(),
            other => other.to_string(),
        };
        Ok((Spoken { id: label(id), role: role.to_lowercase(), name, text }, time(&sent)?.unwrap_or(began)))
    };
    // An id names folders too, so one that could lead elsewhere gives way to its hash.
    let is_tame = |id: &String| {
        id.len() <= 100 && id.starts_with(char::is_alphanumeric) && !id.contains(|c: char| c == '/' || c.is_control())
    };
    let hash = |bytes: &[u8]| blake3::hash(bytes).to_hex().chars().take(12).collect();
    let id = label(id).map_or_else(|| hash(line), |id| if is_tame(&id) { id } else { hash(id.as_bytes()) });
    Ok(Chat { id, messages: messages.into_iter().map(message).collect::<std::result::Result<_, String>>()? })
}

impl Agent {
    /// Newest first: this workspace's and the imported ones, or all.
    pub fn conversations(&self, all: bool, limit: u32) -> Result<Vec<Summary>> {
        let store = self.store()?;
        let mut found = store.conversations((!all).then_some(&self.places.workspace), limit)?;
        found.extend(store.conversations(Some(Path::new("")), if all { 0 } else { limit })?);
        found.sort_by(|a, b| b.used.cmp(&a.used));
        found.truncate(limit as usize);
        Ok(found)
    }

    pub(crate) fn conversation(&self, store: &Store, which: Which) -> Result<Conversation> {
        let id = match which {
            Which::Id(id) => id,
            _ => {
                let latest = store.conversations(Some(&self.places.workspace), 1)?.pop();
                latest.ok_or_else(|| Error::Usage("This workspace has no conversation yet.".into()))?.id
            }
        };
        store
            .find(&id)?
            .ok_or_else(|| Error::Usage(format!("There is no conversation {id}. `prentice conversations` lists them.")))
    }

    /// The same by its id, or an error if there is none.
    pub fn find(&self, which: Which) -> Result<Which> {
        self.places.policy()?;
        if matches!(which, Which::New) {
            Ok(which)
        } else {
            Ok(Which::Id(self.conversation(&self.store()?, which)?.id))
        }
    }

    pub fn messages(&self, which: Which) -> Result<Vec<Message>> {
        let store = self.store()?;
        Ok(store.messages(&self.conversation(&store, which)?.id)?)
    }

    /// Erases them, with their saved outputs. Records that were learned from them stay.
    pub fn delete_conversations(&self, ids: &[String]) -> Result<()> {
        let memory = self.memory()?;
        let found =
            ids.iter().map(|id| self.conversation(&memory.store, Which::Id(id.clone()))).collect::<Result<Vec<_>>>()?;
        let _claims =
            found.iter().map(|conversation| self.places.claim(&conversation.id)).collect::<Result<Vec<_>>>()?;
        memory.search.delete_conversations(&found)?;
        found.iter().for_each(|conversation| drop(std::fs::remove_dir_all(self.places.outputs(&conversation.id))));
        Ok(())
    }

    /// Reads JSON Lines, a conversation a line, and counts messages. A bad line does not hold up the others.
    pub fn import_chats(&self, path: &Path) -> Result<Imported> {
        let (memory, mut imported) = (self.memory()?, Imported::default());
        let file = std::fs::File::open(path).map_err(cannot("read", path))?;
        let (size, mut reader) =
            (file.metadata().map_or(0, |found| found.len()), prentice_core::text::text_reader(file));
        let (mut batch, mut line, mut read, mut stored) = (Vec::new(), Vec::new(), 0, 0);
        for number in 1.. {
            line.clear();
            let length =
                reader.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line).map_err(cannot("read", path))?;
            read += length;
            match line.trim_ascii() {
                [] => {}
                [b'[', ..] | [b'{'] if imported.added + imported.known + batch.len() == 0 => {
                    return Err(Error::Failed(format!(
                        "{} is one JSON value. Write one conversation on each line, as `jq -c '.[]'` does.",
                        path.display()
                    )));
                }
                _ if length as u64 == LONGEST_LINE => {
                    reader.skip_until(b'\n').map_err(cannot("read", path))?;
                    imported.refused.push(format!("line {number}: it is over {} MB", LONGEST_LINE >> 20));
                }
                line => batch.extend(chat(line).map_err(|why| imported.refused.push(format!("line {number}: {why}")))),
            }
            if length == 0 || read - stored > BATCH_BYTES {
                let messages = batch.iter_mut().flat_map(|chat: &mut Chat| &mut chat.messages);
                messages.for_each(|(spoken, _)| spoken.text = memory.secrets.mask(&spoken.text));
                let added = memory.store.import(&batch)?;
                imported.known += batch.drain(..).map(|chat| chat.messages.len()).sum::<usize>() - added;
                (imported.added, stored) = (imported.added + added, read);
                self.events.progress("Importing", read, size as usize);
            }
            if length == 0 {
                break;
            }
        }
        memory.search.update(Kind::Messages)?;
        self.embed_later()?;
        Ok(imported)
    }
}
