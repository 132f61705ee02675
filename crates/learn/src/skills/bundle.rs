//! The files of a skill, in memory.

use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Component, Path};

use prentice_core::environment::Opened;
use prentice_core::text::decode;

use super::Files;

pub const MANIFEST: &str = "SKILL.md";
pub const MOST_BYTES: usize = 32 << 20;
const MOST_FILES: usize = 2000;
/// Running or versioning a skill leaves these behind.
const NOISE: [&str; 6] = [".git", "__pycache__", "node_modules", ".venv", ".DS_Store", "__MACOSX"];

#[derive(Debug, Clone, Default, PartialEq)]
pub struct File {
    pub bytes: Vec<u8>,
    pub is_executable: bool,
}

/// By their paths in the folder.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Bundle(pub BTreeMap<String, File>);

pub fn is_noise(name: &str) -> bool {
    NOISE.contains(&name)
}

/// `path` with `/` between its parts, unless it could lead out of its folder.
pub fn inside(path: &str) -> Option<String> {
    let path = path.replace('\\', "/");
    let parts = Path::new(&path).components().filter(|part| *part != Component::CurDir).map(|part| match part {
        Component::Normal(name) => name.to_str().filter(|name| !name.contains(char::is_control)),
        _ => None,
    });
    Some(parts.collect::<Option<Vec<_>>>()?.join("/"))
}

impl File {
    pub(crate) fn hash(&self) -> String {
        blake3::hash(&self.bytes).to_hex().to_string()
    }

    /// As it reads, however it was saved.
    pub fn text(&self) -> String {
        let mut bytes = Vec::new();
        let _ = prentice_core::text::text_reader(&self.bytes[..]).read_to_end(&mut bytes);
        decode(&bytes).replace("\r\n", "\n")
    }

    pub(crate) fn is_text(&self) -> bool {
        !self.text().contains('\0')
    }
}

impl From<&str> for File {
    fn from(text: &str) -> Self {
        Self { bytes: text.into(), is_executable: text.starts_with("#!") }
    }
}

impl Bundle {
    /// `open` decides what may be read, and so where a link may lead.
    pub fn read(folder: &Path, open: &dyn Fn(&Path) -> Option<Opened>) -> io::Result<Self> {
        let (mut bundle, mut paths, mut room, mut seen) = (Self::default(), vec![String::new()], MOST_BYTES, 0);
        while let Some(path) = paths.pop() {
            let full = folder.join(&path);
            match open(&full) {
                Some(Opened::Folder(names)) => {
                    let names = names.iter().map(|name| name.trim_end_matches('/')).filter(|name| !is_noise(name));
                    paths.extend(names.map(|name| Path::new(&path).join(name).display().to_string()));
                }
                Some(Opened::File(file)) => {
                    let mut bytes = Vec::new();
                    room = room.saturating_sub(file.take(room as u64).read_to_end(&mut bytes)?);
                    bundle.0.insert(
                        path,
                        File { bytes, is_executable: full.metadata()?.permissions().mode() & 0o100 != 0 },
                    );
                }
                None => {}
            }
            seen += 1;
            if room == 0 || seen > MOST_FILES {
                return Err(io::Error::other(format!(
                    "a skill can have {MOST_FILES} files and {} MB",
                    MOST_BYTES >> 20
                )));
            }
        }
        Ok(bundle)
    }

    pub fn manifest(&self) -> Option<(&String, &File)> {
        self.0.iter().find(|(path, _)| path.eq_ignore_ascii_case(MANIFEST))
    }

    /// The text of each file but `SKILL.md`, without blank lines and comments.
    pub(crate) fn code(&self) -> Vec<String> {
        let texts = self.0.iter().filter(|(path, _)| !path.eq_ignore_ascii_case(MANIFEST)).map(|(_, file)| file.text());
        let is_code = |line: &&str| !line.is_empty() && !line.trim_start().starts_with('#');
        texts.map(|text| Vec::from_iter(text.lines().map(str::trim_end).filter(is_code)).join("\n")).collect()
    }

    pub(crate) fn files(&self) -> Files {
        self.0.iter().map(|(path, file)| (path.clone(), (file.hash(), file.is_executable))).collect()
    }

    /// Makes `folder`, which has the files `old`, have these. Each is replaced whole, and what is not in `old` stays.
    pub(crate) fn write(&self, folder: &Path, old: &Files) -> io::Result<()> {
        // What is behind a link is not the skill's own. Only the link may go, and only with the whole skill.
        let link = |path: &String| {
            folder
                .join(path)
                .ancestors()
                .skip(1)
                .take_while(|above| *above != folder)
                .filter(|above| above.is_symlink())
                .last()
                .map(Path::to_owned)
        };
        let new = self.files();
        if let Some(link) = old
            .keys()
            .chain(new.keys())
            .filter(|path| old.get(*path) != new.get(*path) && !new.is_empty())
            .find_map(link)
        {
            return Err(io::Error::other(format!("{} is a link", link.display())));
        }
        let gone: Vec<_> = old
            .keys()
            .filter(|path| !new.contains_key(*path))
            .map(|path| link(path).unwrap_or_else(|| folder.join(path)))
            .collect();
        for path in gone {
            fs::remove_file(&path).or_else(|error| if path.exists() { Err(error) } else { Ok(()) })?;
            path.ancestors()
                .skip(1)
                .take_while(|parent| parent.starts_with(folder))
                .for_each(|parent| drop(fs::remove_dir(parent)));
        }
        for (path, file) in self.0.iter().filter(|(path, _)| old.get(*path) != new.get(*path)) {
            let path = folder.join(path);
            let parent = path.parent().unwrap_or(folder);
            fs::create_dir_all(parent)?;
            let mode = PermissionsExt::from_mode(if file.is_executable { 0o755 } else { 0o644 });
            let mut draft = tempfile::Builder::new().permissions(mode).tempfile_in(parent)?;
            draft.write_all(&file.bytes)?;
            draft.persist(path)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_path_leads_out_of_its_folder(path in r"(\.\.|\.|/|\\|a|\x00){0,8}") {
            if let Some(path) = inside(&path) {
                prop_assert!(!path.starts_with('/') && !path.contains(['\\', '\0']) && path.split('/').all(|part| part != ".."));
            }
        }
    }
}
