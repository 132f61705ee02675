//! Archives, read into memory. Nothing of one touches the disk before its skills are scanned.

use std::io::{self, Cursor, Read};

use prentice_learn::skills::bundle::{Bundle, File, inside, is_noise};

pub const MOST_BYTES: usize = 256 << 20;
const MOST_FILES: usize = 50_000;

/// The files of a source, within the limits.
#[derive(Default)]
pub struct Haul {
    pub files: Bundle,
    /// The skills that could not be had, each with the cause.
    pub lost: Vec<(String, String)>,
    bytes: usize,
}

impl Haul {
    pub fn add(&mut self, path: &str, mode: u32, content: impl Read) -> io::Result<()> {
        let path =
            inside(path).ok_or_else(|| io::Error::other(format!("the path {path:?} leads out of its folder")))?;
        let mut bytes = Vec::new();
        self.bytes += content.take((MOST_BYTES + 1 - self.bytes) as u64).read_to_end(&mut bytes)?;
        if self.bytes > MOST_BYTES || self.files.0.len() == MOST_FILES {
            return Err(io::Error::other(format!("it has over {MOST_FILES} files or {} MB", MOST_BYTES >> 20)));
        }
        if !path.split('/').any(|name| is_noise(name) || name.starts_with("._")) {
            self.files.0.insert(path, File { bytes, is_executable: mode & 0o100 != 0 });
        }
        Ok(())
    }

    /// A zip, a tar with or without gzip, or one `SKILL.md`, under `folder`. Links are left out.
    pub fn unpack(&mut self, folder: &str, bytes: &[u8]) -> io::Result<()> {
        let place = |name: &str| if name.starts_with(['/', '\\']) { name.into() } else { format!("{folder}{name}") };
        if bytes.starts_with(b"PK") {
            let mut zip = zip::ZipArchive::new(Cursor::new(bytes))?;
            for index in 0..zip.len() {
                let entry = zip.by_index(index)?;
                if entry.is_file() {
                    self.add(&place(&entry.name()?), entry.unix_mode().unwrap_or(0), entry)?;
                }
            }
            return Ok(());
        }
        let tar: Box<dyn Read> = match bytes {
            [0x1f, 0x8b, ..] => Box::new(flate2::read::MultiGzDecoder::new(bytes).take(2 * MOST_BYTES as u64)),
            _ if bytes.get(257..262) == Some(b"ustar") => Box::new(bytes),
            _ => return self.add(&place("SKILL.md"), 0, bytes),
        };
        for entry in tar::Archive::new(tar).entries()? {
            let entry = entry?;
            if entry.header().entry_type().is_file() {
                self.add(&place(&String::from_utf8_lossy(&entry.path_bytes())), entry.header().mode()?, entry)?;
            }
        }
        Ok(())
    }
}
