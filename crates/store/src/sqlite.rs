//! Opening a database that many processes share.

use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, TransactionBehavior};

const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error(transparent)]
    Sqlite(#[from] rusqlite::Error),
    #[error("a newer Prentice wrote it (format {0}); upgrade to open it")]
    Newer(u32),
}

/// Opens or creates a database and applies the `migrations` that it lacks. Its format version is
/// the number applied.
pub fn open(path: &Path, migrations: &[&str]) -> Result<Connection, OpenError> {
    let mut db = Connection::open(path)?;
    db.busy_timeout(PATIENCE)?;
    db.set_transaction_behavior(TransactionBehavior::Immediate);
    let version = |db: &Connection| match db.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))? {
        found if found as usize > migrations.len() => Err(OpenError::Newer(found)),
        found => Ok(found as usize),
    };
    let found = version(&db)?;
    if found == 0 {
        // An empty database has nothing to lose, and each sync would delay the first request.
        db.pragma_update(None, "synchronous", "OFF")?;
    }
    let shared = is_shared(path);
    let started = Instant::now();
    // Changing the journal mode does not wait for a busy database.
    while let Err(error) = db.pragma_update(None, "journal_mode", if shared { "DELETE" } else { "WAL" }) {
        if error.sqlite_error_code() != Some(ErrorCode::DatabaseBusy) || started.elapsed() > PATIENCE {
            return Err(error.into());
        }
        std::thread::sleep(Duration::from_millis(fastrand::u64(1..10)));
    }
    if found < migrations.len() {
        let transaction = db.transaction()?;
        // Another process may have migrated since the first look.
        migrations[version(&transaction)?..].iter().try_for_each(|migration| transaction.execute_batch(migration))?;
        transaction.pragma_update(None, "user_version", migrations.len() as u32)?;
        transaction.commit()?;
    }
    db.pragma_update(None, "synchronous", if shared { "FULL" } else { "NORMAL" })?;
    db.pragma_update(None, "cache_size", -256)?;
    Ok(db)
}

/// Reads every page, and fails as any use would on a damaged one.
pub fn check(db: &Connection) -> rusqlite::Result<()> {
    match db.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))? {
        report if report == "ok" => Ok(()),
        report => Err(failure(rusqlite::ffi::SQLITE_CORRUPT, report)),
    }
}

/// Rewrites the file and empties its log, so that what was deleted is in neither.
pub fn scour(db: &Connection) -> rusqlite::Result<()> {
    db.execute_batch("VACUUM")?;
    match db.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))? {
        false => Ok(()),
        true => Err(failure(
            rusqlite::ffi::SQLITE_BUSY,
            "another process is reading it, so its log still has what was erased".into(),
        )),
    }
}

fn failure(code: i32, why: String) -> rusqlite::Error {
    rusqlite::Error::SqliteFailure(rusqlite::ffi::Error::new(code), Some(why))
}

/// Whether the file is on a network or virtual-machine share, where WAL's shared memory is unsafe.
pub fn is_shared(path: &Path) -> bool {
    let Some(found) = path.parent().and_then(|folder| rustix::fs::statfs(folder).ok()) else { return false };
    #[cfg(target_os = "linux")]
    // NFS, SMB, SMB2, CIFS, 9P, FUSE (with virtiofs and sshfs), VirtualBox, Ceph and AFS.
    return [0x6969, 0x517b, 0xfe53_4d42, 0xff53_4d42, 0x0102_1997, 0x6573_5546, 0x786f_4256, 0x00c3_6400, 0x5346_414f]
        .contains(&(found.f_type as u32));
    #[cfg(not(target_os = "linux"))]
    // MNT_LOCAL is missing.
    return found.f_flags & 0x1000 == 0;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn migrations_keep_the_data_and_a_newer_format_is_refused() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("test.db");
        let migrations = ["CREATE TABLE t (a); INSERT INTO t VALUES (1)", "ALTER TABLE t ADD b DEFAULT 2"];
        open(&path, &migrations[..1]).unwrap();
        let sum: i64 =
            open(&path, &migrations).unwrap().query_row("SELECT sum(a + b) FROM t", [], |row| row.get(0)).unwrap();
        assert_eq!(sum, 3);
        assert!(matches!(open(&path, &migrations[..1]), Err(OpenError::Newer(2))));
    }
}
