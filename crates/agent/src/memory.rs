//! What the user does with memory and search.

use std::path::Path;
use std::sync::Arc;

use crate::models::{Meter, Metered};
use prentice_core::journal::{Entry, Said};
use prentice_learn::Memory;
use prentice_learn::check::{AT_LEISURE, Verdict};
use prentice_learn::gate::Effect;
use prentice_learn::lesson::Lesson;
use prentice_learn::markdown;
use prentice_learn::record::{Record, Status};
use prentice_store::search::{Kind, Query, Search};
use prentice_store::{Message, Store};
use serde::Serialize;

use crate::prober::Sandboxed;
use crate::settings::Settings;
use crate::{Agent, Error, Learn, Result, Which, cannot};

const LARGEST_NOTES: u64 = 64 << 20;

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Hit {
    Message(Message),
    Record { id: String, text: String, status: Status, likeness: f32 },
    Skill { id: String, text: String, status: &'static str },
}

#[derive(Serialize)]
pub struct Indexed {
    /// How many got a vector just now.
    pub embedded: usize,
}

#[derive(Default, Serialize)]
pub struct Imported {
    pub added: usize,
    /// Those that were there already.
    pub known: usize,
    /// Each with its line and the cause.
    pub refused: Vec<String>,
}

/// The best `limit` of the kinds asked for. Records and skills come first, and leave half of the places to messages.
pub async fn search(memory: &Memory, query: Query, kinds: &[Kind], limit: usize) -> Result<Vec<Hit>> {
    let query = memory.search.with_meaning(query).await;
    let of = |kind| if kinds.contains(&kind) { limit } else { 0 };
    let messages = match of(Kind::Messages) {
        0 => Vec::new(),
        limit => memory.search.find(Kind::Messages, &query, limit, |found| memory.store.message(found.source))?,
    };
    let room = limit.div_ceil(2).max(limit - messages.len());
    let records = memory.find(&query, of(Kind::Records).min(room), |_, _| true)?.into_iter().map(|(record, found)| {
        (
            found.score,
            Hit::Record { id: record.id, text: record.lemma, status: record.status, likeness: found.likeness },
        )
    });
    let skills =
        memory.skills().find(&query, of(Kind::Skills).min(room), |_, _| true)?.into_iter().map(|(skill, found)| {
            (found.score, Hit::Skill { status: skill.status(), id: skill.name, text: skill.description })
        });
    let mut known: Vec<_> = records.chain(skills).collect();
    known.sort_by(|a, b| b.0.total_cmp(&a.0));
    Ok(known
        .into_iter()
        .take(room)
        .map(|(_, hit)| hit)
        .chain(messages.into_iter().map(Hit::Message))
        .take(limit)
        .collect())
}

impl Agent {
    /// As it is seen from this workspace.
    pub fn memory(&self) -> Result<Memory> {
        self.memory_in(self.store()?, &self.settings()?)
    }

    pub(crate) fn memory_in(&self, store: Store, settings: &Settings) -> Result<Memory> {
        let meter = |embedder| Arc::new(Metered { meter: Meter::new(&store, None, &settings.limits), embedder }) as _;
        let search = Search::new(&store, &self.places.index(), settings.embedder()?.map(meter), &self.events);
        let secrets = settings.secrets(&store)?;
        Ok(Memory::new(
            store,
            search,
            Arc::new(Sandboxed::new(&self.places, secrets.clone())),
            secrets,
            self.places.skills(),
            &self.places.project(),
        ))
    }

    /// Runs the checks of these records, or of all, and queues what has gone stale for the curator.
    pub async fn check_memory(&self, ids: &[String]) -> Result<Vec<(Record, Verdict)>> {
        let settings = self.settings()?;
        let memory = self.memory_in(self.store()?, &settings)?;
        let mut records = if ids.is_empty() {
            memory.records()?
        } else {
            ids.iter().map(|id| memory.get(id)).collect::<std::result::Result<_, _>>()?
        };
        records.retain(|record| record.check.is_some() && record.status != Status::Superseded);
        let were: Vec<_> = records.iter().map(|record| record.status).collect();
        let checked = memory.recheck(records, AT_LEISURE).await?;
        let newly =
            checked.iter().zip(were).filter(|((record, _), was)| record.status != *was).map(|((record, _), _)| record);
        // Only a model that the user chose is asked, and only once a task has woken it.
        for lesson in settings.model.iter().flat_map(|model| Lesson::of_reviews(model, newly.clone())) {
            memory.store.queue(None, &lesson.to_json())?;
        }
        Ok(checked.into_iter().filter_map(|(record, verdict)| Some((record, verdict?))).collect())
    }

    /// Learning that is under way has the words in hand, and could write them again.
    pub async fn forget(&self, ids: &[String]) -> Result<Vec<String>> {
        let _turn = self.learning_turn().await?;
        Ok(self.memory()?.forget(ids)?)
    }

    /// Takes in what it can of a Markdown file.
    pub async fn import_memory(&self, path: &Path) -> Result<Imported> {
        let read = || {
            let file = std::fs::File::open(path)?;
            if file.metadata()?.len() > LARGEST_NOTES {
                return Err(std::io::Error::other(format!("it is over {} MB", LARGEST_NOTES >> 20)));
            }
            std::io::read_to_string(prentice_core::text::text_reader(file))
        };
        let ((listed, skipped), memory) = (markdown::read(&read().map_err(cannot("read", path))?), self.memory()?);
        let refused =
            skipped.iter().map(|line| format!("line {line}: a code block, table or to-do is no statement")).collect();
        let mut imported = Imported { refused, ..Imported::default() };
        for (done, one) in listed.iter().enumerate() {
            if done % 100 == 99 {
                self.events.progress("Importing", done, listed.len());
            }
            match memory.import(one, &path.display().to_string()).await {
                Ok(admitted) if admitted.effect == Effect::Confirmed => imported.known += 1,
                Ok(_) => imported.added += 1,
                Err(prentice_learn::Error::Refused(why)) => imported.refused.push(format!("line {}: {why}", one.line)),
                Err(error) => return Err(error.into()),
            }
        }
        self.embed_later()?;
        Ok(imported)
    }

    /// Brings the index and the embeddings up to date, after looking it over for damage.
    pub async fn index(&self, anew: bool) -> Result<Indexed> {
        let memory = self.with_skills()?;
        memory.search.inspect(anew)?;
        Kind::ALL.iter().try_for_each(|kind| memory.search.update(*kind).map(drop))?;
        let _turn = self.take_turn("embedding", "Waiting for the embedding that runs in the background").await?;
        let mut embedded = 0;
        for kind in Kind::ALL {
            embedded += memory.search.embed(kind).await?;
        }
        Ok(Indexed { embedded })
    }

    /// A thumbs up or down for a conversation's last task.
    pub async fn rate(&self, which: Which, is_good: bool, text: String, learn: Option<Learn>) -> Result<Vec<String>> {
        let (settings, store) = (self.settings()?, self.store()?);
        let conversation = self.conversation(&store, which)?;
        let (claim, (mut history, _)) = (self.places.claim(&conversation.id)?, conversation.load()?);
        history.secrets = settings.secrets(&store)?;
        let Some(model) = conversation
            .chosen_model()?
            .or(conversation.last_model()?)
            .or(settings.model.clone())
            .filter(|_| !history.endings.is_empty())
        else {
            return Err(Error::Usage(format!("Conversation {} has no answer of Prentice's to rate.", conversation.id)));
        };
        let context = format!("[The user rated the last answer as {}.]", if is_good { "good" } else { "bad" });
        history
            .record(&conversation, Entry::User(Said { text, context, is_good: Some(is_good), ..Said::default() }))?;
        drop(claim);
        let there = self.within(&conversation.workspace()?);
        let lesson = there.memory_in(store.clone(), &settings)?.rated(&conversation, &history, is_good, &model)?;
        self.follow_up(&store, &settings, &conversation, lesson, learn, &Default::default()).await
    }
}
