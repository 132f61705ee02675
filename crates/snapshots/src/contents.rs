//! File contents by hash. Small ones are rows, which is many times faster than a file each. Large
//! ones are files, which share their blocks with the original where the file system can.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OptionalExtension, params};
use rustix::fs::{Mode, OFlags};

use crate::{Result, at};

pub const LARGE: u64 = 256 << 10;

type Hash = [u8; 32];

pub fn object(folder: &Path, hash: &Hash) -> PathBuf {
    folder.join("objects").join(blake3::Hash::from_bytes(*hash).to_hex().as_str())
}

pub fn put(db: &Connection, bytes: &[u8]) -> Result<Hash> {
    let hash = blake3::hash(bytes).into();
    db.prepare_cached("INSERT OR IGNORE INTO contents VALUES (?, ?)")?.execute(params![hash, bytes])?;
    Ok(hash)
}

fn hash_of(file: impl Read) -> io::Result<Hash> {
    Ok(blake3::Hasher::new().update_reader(file)?.finalize().into())
}

/// Hashes a file, and stores it unless it is large and `lazy`. `None` means that it cannot be read.
pub fn put_file(db: &Connection, folder: &Path, path: &Path, size: u64, lazy: bool) -> Result<Option<Hash>> {
    // A process may have put a pipe or a link there since the file was seen.
    let opened = rustix::fs::open(path, OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty());
    let Ok(file) = opened.map(File::from) else { return Ok(None) };
    if size <= LARGE {
        let mut bytes = Vec::with_capacity(size as usize + 1);
        return file.take(LARGE).read_to_end(&mut bytes).ok().map(|_| put(db, &bytes)).transpose();
    }
    let Ok(hash) = hash_of(file) else { return Ok(None) };
    if lazy || object(folder, &hash).exists() {
        return Ok(Some(hash));
    }
    let store = || {
        let copy = copy_beside(path, &object(folder, &hash))?;
        std::fs::set_permissions(&copy, PermissionsExt::from_mode(0o600))?;
        // The original may have changed again; the name must be the copy's own hash.
        let hash = hash_of(File::open(&copy)?)?;
        copy.persist(object(folder, &hash))?;
        Ok(Some(hash))
    };
    store().map_err(at(path))
}

/// Makes something under a temporary name next to `target`.
pub fn beside(target: &Path, make: impl FnMut(&Path) -> io::Result<()>) -> io::Result<tempfile::TempPath> {
    Ok(tempfile::Builder::new().prefix(".prentice-").make_in(target.parent().unwrap_or(target), make)?.into_temp_path())
}

fn copy_beside(source: &Path, target: &Path) -> io::Result<tempfile::TempPath> {
    beside(target, |draft| reflink_copy::reflink_or_copy(source, draft).map(drop))
}

pub fn small(db: &Connection, hash: &Hash) -> Result<Option<Vec<u8>>> {
    Ok(db
        .prepare_cached("SELECT bytes FROM contents WHERE hash = ?")?
        .query_one([hash], |row| row.get(0))
        .optional()?)
}

/// Writes a content next to `target`, ready to be renamed over it.
pub fn draft(db: &Connection, folder: &Path, hash: &Hash, target: &Path) -> Result<tempfile::TempPath> {
    match small(db, hash)? {
        Some(bytes) => beside(target, |draft| io::Write::write_all(&mut File::create_new(draft)?, &bytes)),
        None => copy_beside(&object(folder, hash), target),
    }
    .map_err(at(target))
}

pub fn collect_garbage(db: &Connection, folder: &Path) -> Result<()> {
    let used = "SELECT substr(state, 1, 32) FROM (SELECT state FROM files UNION ALL SELECT before FROM changes
                UNION ALL SELECT after FROM changes UNION ALL SELECT before FROM held UNION ALL SELECT after FROM held)
                WHERE state IS NOT NULL";
    db.execute(&format!("DELETE FROM contents WHERE hash NOT IN ({used})"), [])?;
    let mut large = db.prepare(&format!("{used} EXCEPT SELECT hash FROM contents"))?;
    let kept: HashSet<_> =
        large.query_map([], |row| Ok(object(folder, &row.get(0)?)))?.collect::<rusqlite::Result<_>>()?;
    let objects = folder.join("objects").read_dir().map_err(at(folder))?.flatten().map(|entry| entry.path());
    objects.filter(|path| !kept.contains(path)).try_for_each(|path| std::fs::remove_file(&path).map_err(at(&path)))
}
