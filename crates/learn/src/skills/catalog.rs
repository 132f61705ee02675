//! Finding the skills that hold here, and keeping the store in step with their folders.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use prentice_store::search::{Found, Kind, Query};
use prentice_store::{Version, Write};

use super::bundle::{Bundle, File, MANIFEST, is_noise};
use super::{Files, Proof, Skill, format, id};
use crate::{Error, Memory, Result, refuse};

const SHELF: &str = "skills";
const IN_WORKSPACE: [&str; 2] = [".agents/skills", ".claude/skills"];
/// How many folders of categories may stand above a skill's own.
const DEEPEST: usize = 3;
const SEEDS: [&str; 3] = [
    include_str!("seeds/planning/SKILL.md"),
    include_str!("seeds/writing-skills/SKILL.md"),
    include_str!("seeds/absorbing-a-repository/SKILL.md"),
];

#[derive(Clone, Copy)]
pub struct Skills<'a>(pub(super) &'a Memory);

impl Memory {
    pub fn skills(&self) -> Skills<'_> {
        Skills(self)
    }
}

pub(super) fn parse(version: &Version) -> Option<Skill> {
    let skill = serde_json::from_str(version.record.as_ref()?).ok()?;
    Some(Skill { version: Some((version.key, version.time)), ..skill })
}

pub(super) fn cannot(path: &Path) -> impl FnOnce(std::io::Error) -> Error {
    move |error| Error::Refused(format!("cannot write {}: {error}", path.display()))
}

pub(super) fn seeds() -> impl Iterator<Item = (Skill, Bundle)> {
    let bundles = SEEDS.into_iter().map(|text| Bundle([(MANIFEST.into(), text.into())].into()));
    bundles.filter_map(|bundle| Some((format::describe(&bundle, "", Skill::default()).ok()?, bundle)))
}

/// Each skill's folder under `root`, with a number that changes when its `SKILL.md` does.
fn walk(root: &Path, depth: usize, found: &mut BTreeMap<PathBuf, (u64, i64, i64)>) {
    for entry in root.read_dir().into_iter().flatten().flatten() {
        let (folder, name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
        let manifest = folder.join(MANIFEST).metadata().or_else(|_| {
            let mut entries = folder.read_dir()?.flatten();
            entries
                .find(|entry| entry.file_name().eq_ignore_ascii_case(MANIFEST))
                .ok_or(std::io::ErrorKind::NotFound)?
                .path()
                .metadata()
        });
        match manifest {
            _ if name.starts_with('.') || is_noise(&name) => {}
            Ok(file) => drop(found.insert(folder, (file.len(), file.ctime(), file.ctime_nsec()))),
            Err(_) if depth > 0 => walk(&folder, depth - 1, found),
            Err(_) => {}
        }
    }
}

impl Skills<'_> {
    /// The files in `folder`, as far as a script could read them.
    pub(super) fn on_disk(&self, folder: &Path) -> std::io::Result<Bundle> {
        Bundle::read(folder, &|path| self.0.prober.open(path))
    }

    /// Held while folders and store may disagree, so that Prentice's own write is never taken for the user's.
    pub(super) fn lock(&self) -> Result<std::fs::File> {
        let path = self.0.skills_folder.with_extension("lock");
        std::fs::File::create(&path).and_then(|file| file.lock().map(|()| file)).map_err(cannot(&path))
    }

    /// Takes in what the user has added, edited or removed, and names each skill that is broken. Unless `is_thorough`,
    /// a place is read only if one of its `SKILL.md` files has changed.
    pub fn sync(&self, is_thorough: bool) -> Result<Vec<String>> {
        let mut broken = Vec::new();
        for place in self.0.places() {
            let roots = place.map_or(vec![self.0.skills_folder.clone()], |folder| {
                IN_WORKSPACE.map(|root| Path::new(folder).join(root)).into()
            });
            let look = || {
                let (mut found, mut hasher) = (BTreeMap::new(), DefaultHasher::new());
                roots.iter().for_each(|root| walk(root, DEEPEST, &mut found));
                found.hash(&mut hasher);
                (if found.is_empty() { String::new() } else { hasher.finish().to_string() }, found)
            };
            if !is_thorough && look().0 == self.0.store.scan(place.unwrap_or_default())? {
                continue;
            }
            let (_lock, (digest, found)) = (self.lock()?, look());
            let mut known: BTreeMap<_, _> =
                self.shelved(place)?.into_iter().map(|skill| (skill.name.clone(), skill)).collect();
            let mut taken = BTreeMap::new();
            for folder in found.keys() {
                let parent =
                    folder.parent().filter(|parent| !roots.iter().any(|root| root == parent)).and_then(Path::file_name);
                let category = parent.map(|name| format::tidy(&name.to_string_lossy())).unwrap_or_default();
                match self.read(Skill {
                    folder: folder.clone(),
                    workspace: place.map(Into::into),
                    category,
                    ..Skill::default()
                }) {
                    Err(why) => broken.push(why),
                    // Two tools' folders often hold the same skill.
                    Ok((skill, _)) if taken.get(&skill.name) == Some(&skill.files) => {}
                    Ok((skill, _)) if taken.contains_key(&skill.name) => {
                        broken.push(format!("{}: another skill there is called {}", folder.display(), skill.name))
                    }
                    Ok((skill, bundle)) => {
                        taken.insert(skill.name.clone(), skill.files.clone());
                        let old = known.remove(&skill.name);
                        self.absorb(old, skill, &bundle)?;
                    }
                }
            }
            known.into_values().try_for_each(|gone| self.commit("user", "removed", gone, None).map(drop))?;
            self.0.store.set_scan(place.unwrap_or_default(), &digest)?;
        }
        Ok(broken)
    }

    /// `base` as its folder has it now.
    fn read(&self, base: Skill) -> std::result::Result<(Skill, Bundle), String> {
        let (folder, name) = (
            base.folder.display().to_string(),
            base.folder.file_name().unwrap_or_default().to_string_lossy().into_owned(),
        );
        let bundle = self.on_disk(&base.folder).map_err(|error| format!("{folder}: {error}"))?;
        Ok((format::describe(&bundle, &name, base).map_err(|why| format!("{folder}/{why}"))?, bundle))
    }

    /// A skill that the user has touched is theirs from then on.
    fn absorb(&self, old: Option<Skill>, found: Skill, bundle: &Bundle) -> Result<Skill> {
        let action = if old.is_some() { "edited" } else { "added" };
        let last = match old {
            Some(old) if (&old.files, &old.folder) == (&found.files, &found.folder) => return Ok(old),
            Some(old) => old,
            None => self.0.store.record_history(&found.id())?.iter().rev().find_map(parse).unwrap_or_default(),
        };
        let proof = if last.files == found.files { last.proof } else { Proof::Users };
        let category = if found.category.is_empty() { last.category } else { found.category };
        let Skill { example, cost, upstream, provenance, aliases, .. } = last;
        self.commit(
            "user",
            action,
            Skill { proof, category, example, cost, upstream, provenance, aliases, ..found },
            Some(bundle),
        )
    }

    fn shelved(&self, place: Option<&str>) -> Result<Vec<Skill>> {
        Ok(self.0.store.shelved(SHELF, place, u32::MAX)?.iter().filter_map(parse).collect())
    }

    /// By name.
    pub fn all(&self) -> Result<Vec<Skill>> {
        let mut all = BTreeMap::new();
        let stored = self.0.places().map(|place| self.shelved(place)).collect::<Result<Vec<_>>>()?;
        for skill in stored.into_iter().flatten().chain(seeds().map(|(seed, _)| seed)) {
            all.entry(skill.name.clone()).or_insert(skill);
        }
        Ok(all.into_values().collect())
    }

    /// The versions of the nearest skill that has, or else had, this name. Oldest first.
    pub(super) fn versions(&self, name: &str) -> Result<Vec<Version>> {
        let names = [name.trim().to_owned(), format::tidy(name)];
        let ids = self.0.places().flat_map(|place| names.iter().map(move |name| id(name, place)));
        let mut all = ids.map(|id| self.0.store.record_history(&id)).collect::<std::result::Result<Vec<_>, _>>()?;
        all.sort_by_key(|versions| (versions.is_empty(), versions.last().is_some_and(|last| last.record.is_none())));
        Ok(all.swap_remove(0))
    }

    /// With its files as they are this moment, whose changes it takes in.
    pub(crate) fn lookup(&self, name: &str) -> Result<Option<(Skill, Bundle)>> {
        if self.versions(name)?.last().and_then(parse).is_none() {
            return Ok(seeds().find(|(seed, _)| seed.name == name));
        }
        let _lock = self.lock()?;
        let Some(old) = self.versions(name)?.last().and_then(parse) else { return Ok(None) };
        let (found, bundle) = self.read(old.clone()).map_err(Error::Refused)?;
        Ok(Some((self.absorb(Some(old), Skill { proposal: None, is_demoted: false, ..found }, &bundle)?, bundle)))
    }

    pub fn get(&self, name: &str) -> Result<(Skill, Bundle)> {
        self.lookup(name)?.map_or_else(|| refuse(format!("no skill is called `{name}`")), Ok)
    }

    /// The best of the stored skills that `keep` likes.
    pub fn find(
        &self,
        query: &Query,
        limit: usize,
        mut keep: impl FnMut(&Skill, Found) -> bool,
    ) -> Result<Vec<(Skill, Found)>> {
        let mut names = Vec::new();
        self.0.best(Kind::Skills, query, limit, |version, found| {
            let skill = parse(version).filter(|skill| !names.contains(&skill.name) && keep(skill, found));
            skill.inspect(|skill| names.push(skill.name.clone()))
        })
    }

    pub(super) fn stored(&self, files: &Files) -> Result<Bundle> {
        let file = |(path, (hash, is_executable)): (&String, &(String, bool))| {
            Ok((path.clone(), File { bytes: self.0.store.blob(hash)?, is_executable: *is_executable }))
        };
        Ok(Bundle(files.iter().map(file).collect::<Result<_>>()?))
    }

    pub(super) fn keep_files(&self, bundle: &Bundle) -> Result<()> {
        Ok(self.0.store.put_blobs(bundle.0.values().map(|file| (file.hash(), &file.bytes[..])))?)
    }

    /// Stores a version, or without a bundle a removal, and leaves the folder alone. An empty bundle will do if no file is new.
    pub(super) fn commit(
        &self,
        actor: &str,
        action: &'static str,
        skill: Skill,
        bundle: Option<&Bundle>,
    ) -> Result<Skill> {
        bundle.map(|bundle| self.keep_files(bundle)).transpose()?;
        let write = Write {
            kind: Kind::Skills,
            id: skill.id(),
            base: self.0.store.record_history(&skill.id())?.last().map(|newest| newest.key),
            action,
            record: bundle.and_then(|_| serde_json::to_string(&skill).ok()),
            workspace: skill.workspace.clone(),
            shelf: bundle.map(|_| SHELF),
            words: format!("{}\n{}", skill.purpose(), skill.troubles).trim().into(),
        };
        let key = self.0.store.write_records(actor, &[write])?;
        Ok(Skill { version: key.map(|key| (key, jiff::Timestamp::now())), ..skill })
    }

    /// Writes the folder too, unless it is no longer as `old` says. Without a bundle, removes it.
    pub(super) fn save(
        &self,
        actor: &str,
        action: &'static str,
        old: &Files,
        skill: Skill,
        bundle: Option<&Bundle>,
    ) -> Result<Skill> {
        let (_lock, folder) = (self.lock()?, &skill.folder);
        if self.on_disk(folder).map_err(cannot(folder))?.files() != *old {
            return refuse(format!("{} holds other files than were expected, so it was left alone", folder.display()));
        }
        match bundle {
            // What a link leads to is the user's own copy.
            None if folder.is_symlink() => std::fs::remove_file(folder),
            bundle => bundle.unwrap_or(&Bundle::default()).write(folder, old),
        }
        .map_err(cannot(folder))?;
        self.commit(actor, action, skill, bundle)
    }
}
