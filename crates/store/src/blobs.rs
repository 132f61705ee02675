//! The files of skills, by content, and what is known of the folders that they are in.

use rusqlite::{OptionalExtension, params};

use crate::{Store, StoreError};

impl Store {
    pub fn put_blobs<'a>(&self, blobs: impl Iterator<Item = (String, &'a [u8])>) -> Result<(), StoreError> {
        self.with(|db| {
            let turn = db.unchecked_transaction()?;
            for (hash, bytes) in blobs {
                db.prepare_cached("INSERT OR IGNORE INTO blobs VALUES (?, ?)")?.execute(params![hash, bytes])?;
            }
            turn.commit()
        })
    }

    pub fn blob(&self, hash: &str) -> Result<Vec<u8>, StoreError> {
        self.with(|db| db.prepare_cached("SELECT bytes FROM blobs WHERE hash = ?")?.query_one([hash], |row| row.get(0)))
    }

    /// Empty for a place that was never read.
    pub fn scan(&self, place: &str) -> Result<String, StoreError> {
        let select = "SELECT digest FROM scans WHERE place = ?";
        self.with(|db| db.prepare_cached(select)?.query_one([place], |row| row.get(0)).optional())
            .map(Option::unwrap_or_default)
    }

    pub fn set_scan(&self, place: &str, digest: &str) -> Result<(), StoreError> {
        self.with(|db| db.execute("INSERT OR REPLACE INTO scans VALUES (?, ?)", [place, digest]).map(drop))
    }
}
