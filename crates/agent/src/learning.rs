//! Working through the queue of lessons, now or in a process of its own.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use prentice_core::CancellationToken;
use prentice_core::protocol::Outcome;
use prentice_learn::lesson::{Learned, Lesson, ROLES, School};
use prentice_store::search::Kind;
use prentice_store::{Conversation, Queued, Store};

use crate::models::{Choice, Meter, Roster};
use crate::settings::{Learn, Settings};
use crate::{Agent, Error, Result, cannot};

/// The name under which Prentice starts itself to learn in the background.
const LEARNER: &str = "prentice-learner";
/// How often a lesson is begun before it is given up. A kill counts, so a lesson that crashes cannot block the rest.
const MOST_TRIES: u32 = 3;
const MOST_TOKENS_A_ROLE: u64 = 100_000;
const GLANCE: Duration = Duration::from_millis(100);

/// Whether this process was started to run [`Agent::learn_in_background`].
pub fn is_learner() -> bool {
    std::env::args_os().next().is_some_and(|name| name == LEARNER)
}

/// Why a lesson has to wait, given the tokens that learning has `left`.
fn wait(store: &Store, settings: &Settings, queued: &Queued, left: u64) -> Option<String> {
    let is_paid =
        |lesson: Lesson| ROLES.iter().any(|role| !settings.is_free(settings.roles.get(*role).unwrap_or(&lesson.model)));
    let capped = Meter::new(store, None, &settings.limits).check(!Lesson::of(queued).is_some_and(is_paid)).err();
    let used_up = (left == 0).then(|| "its budget for 24 hours (daily_tokens under [learning]) is used up".into());
    used_up.or(capped.map(|why| why.to_string()))
}

impl Agent {
    pub(crate) fn lock_file(&self, name: &str) -> Result<File> {
        let path = self.places.home.join(name).with_extension("lock");
        File::create(&path).map_err(cannot("make", &path))
    }

    /// Waits until no other process has the lock called `name`.
    pub(crate) async fn take_turn(&self, name: &str, waiting: &str) -> Result<File> {
        let file = self.lock_file(name)?;
        while matches!(file.try_lock(), Err(std::fs::TryLockError::WouldBlock)) {
            self.events.progress(waiting, 0, 0);
            tokio::time::sleep(GLANCE).await;
        }
        Ok(file)
    }

    pub(crate) async fn learning_turn(&self) -> Result<File> {
        self.take_turn("learning", "Waiting for the learning that runs in the background").await
    }

    /// Held for as long as a task runs, which is how the learner knows of it.
    pub(crate) fn announce_task(&self) -> Result<File> {
        self.lock_file("task").inspect(|file| drop(file.lock_shared()))
    }

    async fn until_busy_is(&self, wanted: bool) {
        while self.lock_file("task").is_ok_and(|file| file.try_lock().is_err()) != wanted {
            tokio::time::sleep(GLANCE).await;
        }
    }

    /// Queues what a task or a rating has to teach, sees to the queue, and gives what there is to tell.
    pub(crate) async fn follow_up(
        &self,
        store: &Store,
        settings: &Settings,
        conversation: &Conversation,
        lesson: Option<Lesson>,
        when: Option<Learn>,
        cancel: &CancellationToken,
    ) -> Result<Vec<String>> {
        let when = when.unwrap_or(settings.learning.when);
        if when == Learn::Off {
            return Ok(Vec::new());
        }
        lesson.iter().try_for_each(|lesson| store.queue(Some(conversation), &lesson.to_json()))?;
        let is_waiting = store.queued(0)?.is_some();
        let news = match is_waiting && when == Learn::Now {
            true => self.learn(cancel).await?,
            false => Vec::from_iter(lesson.map(|_| "Learning from this in the background".into())),
        };
        if (is_waiting && when == Learn::Later) || settings.embedder()?.is_some() {
            self.start_learner()?;
        }
        Ok(news)
    }

    /// After the user has added something to search.
    pub fn embed_later(&self) -> Result<()> {
        Settings::load(&self.places.settings())?.0.embedder()?.map_or(Ok(()), |_| self.start_learner())
    }

    /// It has a process group of its own, so that closing the terminal leaves it alone.
    fn start_learner(&self) -> Result<()> {
        let start = || {
            let mut command = Command::new(prentice_shell::own_program()?);
            command.arg0(LEARNER).env("PRENTICE_HOME", &self.places.home).process_group(0);
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
        };
        let mut child =
            start().map_err(|error| Error::Failed(format!("Cannot start learning in the background: {error}.")))?;
        std::thread::spawn(move || child.wait());
        Ok(())
    }

    /// Learns all that is waiting, and gives what came of it and of earlier learning in the background.
    pub async fn learn(&self, cancel: &CancellationToken) -> Result<Vec<String>> {
        let store = self.store()?;
        let Some(_turn) = cancel.run_until_cancelled(self.learning_turn()).await.transpose()? else {
            return Ok(Vec::new());
        };
        let is_waiting = store.queued(0)?.is_some();
        self.work_through(&store, cancel, false).await?;
        let none = match (is_waiting, cancel.is_cancelled()) {
            (false, _) => "Nothing is waiting to be learned",
            (true, false) => "Learned nothing new",
            (true, true) => "Learning was put off",
        };
        Ok(Some(store.take_news()?).filter(|news| !news.is_empty()).unwrap_or_else(|| vec![none.into()]))
    }

    /// At the lowest priority. What it has to say, the next task says.
    pub async fn learn_in_background(&self) -> Result<()> {
        let _ = rustix::process::nice(19);
        // One learner works and one waits, so that nothing queued at the last moment is missed.
        let next = self.lock_file("next")?;
        if next.try_lock().is_err() {
            return Ok(());
        }
        let (store, turn) = (self.store()?, self.learning_turn().await?);
        drop(next);
        let work = async {
            if self.settings()?.learning.when != Learn::Off {
                self.work_through(&store, &CancellationToken::new(), true).await?;
            }
            drop(turn);
            let (search, embedding) = (self.memory()?.search, self.lock_file("embedding")?);
            search.update(Kind::Messages)?;
            search.embed(Kind::Records).await?;
            search.embed(Kind::Skills).await?;
            if embedding.try_lock().is_ok() {
                search.embed(Kind::Messages).await?;
            }
            Ok::<_, Error>(())
        };
        work.await.or_else(|error| Ok(store.add_news(&format!("Background work failed: {error}"))?))
    }

    async fn work_through(&self, store: &Store, cancel: &CancellationToken, yields: bool) -> Result<()> {
        let (settings, mut after) = (Settings::load(&self.places.settings())?.0, 0);
        while let Some(mut queued) = store.queued(after)?.filter(|_| !cancel.is_cancelled()) {
            let left = settings.learning.daily_tokens.saturating_sub(store.spent_today(ROLES)?);
            if let Some(why) = wait(store, &settings, &queued, left) {
                // In the background, only the first lesson that has to wait says so.
                let is_news = !yields || store.queued(queued.key)?.is_none();
                return Ok(is_news.then(|| store.add_news(&format!("Learning waits: {why}"))).transpose().map(drop)?);
            }
            queued.tries += 1;
            store.requeue(&queued)?;
            let learned = match Lesson::of(&queued).filter(|_| queued.tries <= MOST_TRIES) {
                Some(lesson) => self.study(store, &settings, &mut queued, lesson, left, cancel, yields).await,
                None => Err(Error::Failed("it was interrupted again and again, or cannot be read.".into())),
            };
            let learned = learned.unwrap_or_else(|error| Learned::failed(error.to_string()));
            learned.news().iter().try_for_each(|text| store.add_news(text))?;
            let source =
                queued.conversation.as_ref().map_or("a review".into(), |found| format!("conversation {}", found.id));
            let rest = settings.learning.daily_tokens.saturating_sub(store.spent_today(ROLES)?);
            let is_cut_short =
                (rest > 0 || left < settings.learning.daily_tokens) && wait(store, &settings, &queued, rest).is_some();
            match learned.setback {
                // Being cancelled, or getting only the rest of the day's budget, is not the lesson's fault.
                Some(report) if report.outcome == Outcome::Cancelled || is_cut_short => {
                    queued.tries -= 1;
                    store.requeue(&queued)?;
                    continue;
                }
                Some(report) => {
                    let stays = report.is_unanswered && queued.tries < MOST_TRIES;
                    let fate = if stays { "will be tried again" } else { "was given up" };
                    store.add_news(&format!(
                        "Learning from {source} failed and {fate}: {}",
                        report.reason.unwrap_or_default()
                    ))?;
                    (!stays).then(|| store.dequeue(&queued)).transpose()?;
                }
                None => store.dequeue(&queued)?,
            }
            after = queued.key;
        }
        Ok(())
    }

    /// One lesson. With `yields`, a built-in model waits for the user's tasks, and is unloaded when one starts.
    #[expect(clippy::too_many_arguments, reason = "each is the caller's, which loops over lessons")]
    async fn study(
        &self,
        store: &Store,
        settings: &Settings,
        queued: &mut Queued,
        lesson: Lesson,
        tokens: u64,
        cancel: &CancellationToken,
        yields: bool,
    ) -> Result<Learned> {
        let names = ROLES.map(|role| settings.roles.get(role).unwrap_or(&lesson.model).clone());
        let yields = yields && names.iter().any(|name| matches!(settings.choose(name), Ok(Choice::Builtin(_))));
        if yields {
            self.until_busy_is(false).await;
        }
        self.events.progress("Learning", 0, 0);
        let mut apart = settings.clone();
        apart.loaded = Default::default();
        let roster = Roster::new(&apart, store, queued.conversation.as_ref());
        let [distiller, curator] = [0, 1].map(|role| roster.cast(ROLES[role], &names[role]));
        let memory = Arc::new(self.within(lesson.workspace.as_ref()).memory_in(store.clone(), settings)?);
        let cancel = &cancel.child_token();
        let school = School {
            memory,
            distiller: &*distiller,
            curator: &*curator,
            tokens: tokens.min(MOST_TOKENS_A_ROLE),
            cancel,
        };
        let mut learning = std::pin::pin!(school.learn(queued, lesson));
        tokio::select! {
            learned = &mut learning => return Ok(learned?),
            () = self.until_busy_is(true), if yields => cancel.cancel(),
        }
        Ok(learning.await?)
    }
}
