//! The only two ways in which anything leaves the store.

use rusqlite::{Connection, params};
use serde_json::Value;

use crate::search::{Kind, Search};
use crate::{Conversation, StoreError};

pub const FORGOTTEN: &str = "[forgotten]";
/// A shorter text may be part of anything, so it is erased only where it was shown as a record.
const SHORTEST: usize = 12;

/// What is blanked when records are forgotten.
#[derive(Default)]
pub struct Erasure {
    pub everywhere: Vec<String>,
    /// Only in what the user and the model said in `conversations`, and in what `recall` repeated.
    pub nearby: Vec<String>,
    pub conversations: Vec<String>,
}

impl Search {
    /// What the ledger says of its cost stays.
    pub fn delete_conversations(&self, conversations: &[Conversation]) -> Result<(), StoreError> {
        self.erase(|db| {
            let mut rows = Vec::new();
            for conversation in conversations {
                let mut delete = db.prepare_cached("DELETE FROM journal WHERE conversation = ? RETURNING key")?;
                rows.extend(
                    delete
                        .query_map([conversation.key], |row| Ok((Kind::Messages, row.get(0)?)))?
                        .collect::<Result<Vec<_>, _>>()?,
                );
                db.execute("DELETE FROM conversations WHERE key = ?", [conversation.key])?;
            }
            Ok(rows)
        })
    }

    /// Erases every version of these records, and blanks their words wherever else they were written.
    pub fn forget_records(&self, ids: &[String], erasure: Erasure) -> Result<(), StoreError> {
        let everywhere = needles(&erasure.everywhere, SHORTEST);
        let [sentences, nearby] =
            [SHORTEST, 3].map(|shortest| needles(&[&erasure.everywhere[..], &erasure.nearby].concat(), shortest));
        let conversations =
            Vec::from_iter(erasure.conversations.iter().map(|id| format!("'{}'", id.replace('\'', "''")))).join(", ");
        let spoken = format!(
            "json_valid(entry) AND (conversation IN (SELECT key FROM conversations WHERE id IN ({conversations})) AND entry ->> 'type' IN ('user', 'assistant') \
             OR entry ->> '$.output.is_echo')"
        );
        self.erase(|db| {
            let mut rows = Vec::new();
            for id in ids {
                // The mark comes first, so that no key is used again.
                let mark = "INSERT INTO memory (change, actor, action, id, is_newest) SELECT max(key) + 1, 'user', 'forgot', ?, 0 FROM memory";
                db.execute(mark, [id])?;
                let mut delete = db.prepare_cached("DELETE FROM memory WHERE id = ? AND action != 'forgot' RETURNING key")?;
                rows.extend(delete.query_map([id], |row| Ok((Kind::Records, row.get(0)?)))?.collect::<Result<Vec<_>, _>>()?);
                db.execute("DELETE FROM uses WHERE id = ?", [id])?;
                db.execute("DELETE FROM news WHERE instr(text, ?)", [id])?;
            }
            for (filter, needles) in [(spoken.as_str(), &nearby), ("true", &everywhere)] {
                let entries = blank_column(db, ["journal", "entry", "", filter], ids, needles)?;
                rows.extend(entries.into_iter().map(|key| (Kind::Messages, key)));
            }
            blank_column(db, ["lessons", "lesson", "/distilled", "true"], ids, &nearby)?;
            blank_column(db, ["memory", "record", "/provenance", "true"], ids, &sentences)?;
            blank_titles(db, &rows)?;
            Ok(rows)
        })
    }
}

/// The longest first, and each also as it stands inside JSON.
fn needles(texts: &[String], shortest: usize) -> Vec<String> {
    let texts =
        texts.iter().map(|text| text.trim_end_matches(['.', '!', '。']).trim()).filter(|text| text.len() >= shortest);
    let mut needles: Vec<_> = texts.flat_map(|text| [in_json(text), text.into()]).collect();
    needles.sort_by(|a, b| (b.len(), b).cmp(&(a.len(), a)));
    needles.dedup();
    needles
}

/// As it stands inside a JSON string.
fn in_json(text: &str) -> String {
    let quoted = prentice_core::text::quoted(text);
    quoted.get(1..quoted.len() - 1).unwrap_or_default().into()
}

/// Blanks the part of each row's JSON that `pointer` names. Gives the keys of the rows that had something to blank.
fn blank_column(
    db: &Connection,
    [table, column, pointer, filter]: [&str; 4],
    ids: &[String],
    needles: &[String],
) -> rusqlite::Result<Vec<i64>> {
    let (signs, mut changed) = (Vec::from_iter(ids.iter().chain(needles).map(|sign| in_json(sign))), Vec::new());
    let mut select = db.prepare(&format!("SELECT key, {column} FROM {table} WHERE {filter}"))?;
    let mut rows = select.query([])?;
    while let Some(row) = rows.next()? {
        let text = row.get_ref(1)?.as_str().unwrap_or_default();
        if signs.iter().any(|sign| text.contains(sign))
            && let Ok(mut json) = serde_json::from_str::<Value>(text)
        {
            json.pointer_mut(pointer).into_iter().for_each(|part| blank(part, ids, needles));
            changed.push((row.get::<_, i64>(0)?, json.to_string()));
        }
    }
    let mut update = db.prepare(&format!("UPDATE {table} SET {column} = ? WHERE key = ?"))?;
    changed.into_iter().map(|(key, text)| update.execute(params![text, key]).map(|_| key)).collect()
}

/// A line that begins with a record's id is the runtime's showing of it, and goes whole.
fn blank(json: &mut Value, ids: &[String], needles: &[String]) {
    match json {
        Value::String(text) => {
            let is_shown = |line: &str| ids.iter().any(|id| line.starts_with(&format!("- {id}")));
            let kept = text.split('\n').map(|line| if is_shown(line) { FORGOTTEN } else { line });
            *text = needles.iter().fold(Vec::from_iter(kept).join("\n"), |text, needle| blank_words(&text, needle));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| blank(item, ids, needles)),
        Value::Object(fields) => {
            let prose = fields
                .iter_mut()
                .filter(|(key, _)| !["type", "id", "time", "cite", "conversation"].contains(&key.as_str()));
            prose.for_each(|(_, field)| blank(field, ids, needles));
        }
        _ => {}
    }
}

/// "port 80" is not in "port 8080".
fn blank_words(text: &str, needle: &str) -> String {
    let (mut blanked, mut done) = (String::new(), 0);
    for (at, _) in text.match_indices(needle) {
        let (before, after) = (text.split_at(at).0, text.split_at(at + needle.len()).1);
        let is_in_word = |c: char| c.is_ascii_alphanumeric();
        if (!before.ends_with(is_in_word) || before.ends_with("\\n")) && !after.starts_with(is_in_word) {
            blanked += &format!("{}{FORGOTTEN}", before.split_at(done).1);
            done = at + needle.len();
        }
    }
    blanked + text.split_at(done).1
}

/// A title is the start of the first message, so it may hold a part of what was blanked.
fn blank_titles(db: &Connection, rows: &[(Kind, i64)]) -> rusqlite::Result<()> {
    let select = "SELECT conversation, entry ->> 'text' FROM journal AS this WHERE key = ?1 AND key = (SELECT key FROM journal \
                  WHERE conversation = this.conversation AND entry ->> 'type' IN ('user', 'imported') ORDER BY key LIMIT 1)";
    for (_, key) in rows.iter().filter(|(kind, _)| *kind == Kind::Messages) {
        for first in db.prepare_cached(select)?.query_map([key], |row| <(i64, String)>::try_from(row))? {
            let (conversation, text) = first?;
            let title = prentice_core::text::one_line(&text, 20);
            db.execute("UPDATE conversations SET title = ? WHERE key = ?", params![title, conversation])?;
        }
    }
    Ok(())
}
