//! The journal as plain messages: reading them, and bringing them in from elsewhere.

use jiff::Timestamp;
use prentice_core::journal::{Entry, Spoken};
use prentice_core::text::one_line;
use rusqlite::{Connection, OptionalExtension, params};
use serde::Serialize;

use crate::{Store, StoreError, instant};

#[derive(Debug, Clone, Serialize)]
pub struct Message {
    /// The one that it was imported with, or else its handle.
    pub id: String,
    /// What `recall` opens it by.
    pub handle: String,
    pub conversation: String,
    pub time: Timestamp,
    pub role: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    pub text: String,
}

impl Message {
    pub fn speaker(&self) -> &str {
        self.name.as_ref().unwrap_or(&self.role)
    }

    /// The key in a handle.
    pub fn key_of(handle: &str) -> Option<i64> {
        handle.strip_prefix("msg:")?.parse().ok()
    }
}

/// A conversation that was held elsewhere.
pub struct Chat {
    pub id: String,
    pub messages: Vec<(Spoken, Timestamp)>,
}

fn messages(db: &Connection, filter: &str, values: impl rusqlite::Params) -> rusqlite::Result<Vec<Message>> {
    let select = format!(
        "SELECT journal.key, id, time, entry FROM journal JOIN conversations ON conversations.key = conversation WHERE {filter}"
    );
    let message = |row: &rusqlite::Row<'_>| {
        let entry = serde_json::from_slice::<Entry>(row.get_ref(3)?.as_bytes()?).ok();
        let (handle, conversation, time) =
            (format!("msg:{}", row.get::<_, i64>(0)?), row.get(1)?, instant(row.get(2)?));
        Ok(entry.and_then(Entry::into_spoken).map(|Spoken { id, role, name, text }| Message {
            id: id.unwrap_or_else(|| handle.clone()),
            handle,
            conversation,
            time,
            role,
            name,
            text,
        }))
    };
    db.prepare_cached(&select)?.query_map(values, message)?.filter_map(Result::transpose).collect()
}

impl Store {
    pub fn message(&self, key: i64) -> Result<Option<Message>, StoreError> {
        Ok(self.with(|db| messages(db, "journal.key = ?", [key]))?.pop())
    }

    /// In order.
    pub fn messages(&self, conversation: &str) -> Result<Vec<Message>, StoreError> {
        self.with(|db| messages(db, "id = ? ORDER BY 1", [conversation]))
    }

    /// Adds what is not there yet, all or nothing, and says how many messages that was.
    pub fn import(&self, chats: &[Chat]) -> Result<usize, StoreError> {
        self.with(|db| {
            let turn = db.unchecked_transaction()?;
            let added = chats.iter().map(|chat| import(db, chat)).sum::<Result<_, _>>()?;
            turn.commit().map(|()| added)
        })
    }
}

/// A chat that has grown since its last import is extended. Another chat with the same id gets `ID-2`.
fn import(db: &Connection, chat: &Chat) -> rusqlite::Result<usize> {
    let (mut id, mut number) = (chat.id.clone(), 1);
    let known = loop {
        let select = "SELECT workspace = x'' FROM conversations WHERE id = ?";
        let is_imported: Option<bool> = db.prepare_cached(select)?.query_one([&id], |row| row.get(0)).optional()?;
        let known = if is_imported.is_some() {
            messages(db, "id = ? AND entry ->> 'type' = 'imported' ORDER BY 1", [&id])?
        } else {
            Vec::new()
        };
        // What was forgotten stays so.
        let is_same = |(old, (new, _)): (&Message, &(Spoken, _))| {
            old.text == new.text || old.text.contains(crate::erase::FORGOTTEN)
        };
        if is_imported.is_none() || (!known.is_empty() && known.iter().zip(&chat.messages).all(is_same)) {
            break known.len();
        }
        number += 1;
        id = format!("{}-{number}", chat.id);
    };
    let new = chat.messages.get(known..).unwrap_or_default();
    let (Some((first, _)), Some((_, used))) = (chat.messages.first(), new.last()) else { return Ok(0) };
    let seconds = |time: &Timestamp| time.as_millisecond() as f64 / 1000.0;
    let upsert = "INSERT INTO conversations (id, workspace, title, used) VALUES (?, x'', ?, ?) \
                  ON CONFLICT DO UPDATE SET used = max(used, excluded.used) RETURNING key";
    let key: i64 = db
        .prepare_cached(upsert)?
        .query_one(params![id, one_line(&first.text, 20), seconds(used)], |row| row.get(0))?;
    let mut insert = db.prepare_cached("INSERT INTO journal (conversation, time, entry) VALUES (?, ?, ?)")?;
    for (spoken, time) in new {
        let entry = serde_json::to_string(&Entry::Imported(spoken.clone())).unwrap_or_default();
        insert.execute(params![key, seconds(time), entry])?;
    }
    Ok(new.len())
}
