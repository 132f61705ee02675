//! The queue of what is to be learned from, and what background work has to tell.

use rusqlite::{OptionalExtension, params};

use crate::{Conversation, Store, StoreError};

pub struct Queued {
    pub key: i64,
    pub conversation: Option<Conversation>,
    pub tries: u32,
    /// JSON.
    pub lesson: String,
}

impl Store {
    pub fn queue(&self, conversation: Option<&Conversation>, lesson: &str) -> Result<(), StoreError> {
        let insert = "INSERT INTO lessons (conversation, lesson) VALUES (?, ?)";
        self.with(|db| db.execute(insert, params![conversation.map(|found| found.key), lesson]).map(drop))
    }

    /// The oldest after the one with the key `after`.
    pub fn queued(&self, after: i64) -> Result<Option<Queued>, StoreError> {
        let select = "SELECT lessons.key, conversation, id, tries, lesson FROM lessons \
                      LEFT JOIN conversations ON conversations.key = conversation WHERE lessons.key > ? ORDER BY 1 LIMIT 1";
        let row = self.with(|db| db.query_one(select, [after], |row| row.try_into()).optional())?;
        Ok(row.map(|(key, conversation, id, tries, lesson): (i64, Option<i64>, Option<String>, u32, String)| {
            let conversation = conversation.zip(id).map(|(key, id)| Conversation { id, key, store: self.clone() });
            Queued { key, conversation, tries, lesson }
        }))
    }

    pub fn requeue(&self, queued: &Queued) -> Result<(), StoreError> {
        let update = "UPDATE lessons SET tries = ?, lesson = ? WHERE key = ?";
        self.with(|db| db.execute(update, params![queued.tries, queued.lesson, queued.key]).map(drop))
    }

    pub fn dequeue(&self, queued: &Queued) -> Result<(), StoreError> {
        self.with(|db| db.execute("DELETE FROM lessons WHERE key = ?", [queued.key]).map(drop))
    }

    pub fn add_news(&self, text: &str) -> Result<(), StoreError> {
        self.with(|db| db.execute("INSERT OR IGNORE INTO news VALUES (?)", [text]).map(drop))
    }

    /// Each is given once. With none waiting, this takes no write lock.
    pub fn take_news(&self) -> Result<Vec<String>, StoreError> {
        self.with(|db| match db.prepare("SELECT 1 FROM news")?.exists([])? {
            true => db.prepare("DELETE FROM news RETURNING text")?.query_map([], |row| row.get(0))?.collect(),
            false => Ok(Vec::new()),
        })
    }
}
