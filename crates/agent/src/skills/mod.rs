//! Getting skills from elsewhere.

mod archive;
mod hub;
mod source;

pub use hub::Listed;
use prentice_learn::Memory;
use prentice_learn::skills::install::{Action, Plan, Wanted};

use crate::{Agent, Error, Result};

impl Agent {
    /// Memory, with every skill's folder read anew. Each broken one is named in a notice.
    pub fn with_skills(&self) -> Result<Memory> {
        let memory = self.memory()?;
        memory.skills().sync(true)?.iter().for_each(|why| self.events.notice(format!("Left out {why}")));
        Ok(memory)
    }

    async fn plan(&self, memory: &Memory, source: &str, wanted: &Wanted<'_>) -> Result<Vec<Plan>> {
        let haul = self.fetch(source, if let Wanted::Named(names) = wanted { names } else { &[] }).await?;
        let lost = haul.lost.into_iter().map(|(name, why)| Plan::new(&name, Action::Refuse, Some(why)));
        Ok(memory.skills().plan(source, haul.files, wanted)?.into_iter().chain(lost).collect())
    }

    /// What installing a source's skills, or `only` some, would do.
    pub async fn plan_install(&self, memory: &Memory, source: &str, only: &[String]) -> Result<Vec<Plan>> {
        let source = std::fs::canonicalize(source).map_or(source.into(), |path| path.display().to_string());
        let wanted = if only.is_empty() { Wanted::All } else { Wanted::Named(only) };
        let plans = self.plan(memory, &source, &wanted).await?;
        match only.iter().find(|name| plans.iter().all(|plan| plan.name != **name)) {
            Some(name) => Err(Error::Failed(format!("{source} has no skill called {name}."))),
            None if plans.is_empty() => Err(Error::Failed(format!("{source} has no SKILL.md."))),
            None => Ok(plans),
        }
    }

    /// The same for the sources of the skills in `names`, or of all. `with_new` adds their new skills. Also gives
    /// why a source could not be read, which holds up no other.
    pub async fn plan_update(
        &self,
        memory: &Memory,
        names: &[String],
        with_new: bool,
    ) -> Result<(Vec<Plan>, Vec<String>)> {
        let skills = memory.skills();
        let chosen = if names.is_empty() {
            skills.all()?
        } else {
            names.iter().map(|name| Ok(skills.get(name)?.0)).collect::<Result<_>>()?
        };
        let (mut sources, mut plans, mut failures) =
            (std::collections::BTreeMap::<_, (bool, Vec<_>)>::new(), Vec::new(), Vec::new());
        for skill in chosen {
            match skill.upstream {
                Some(upstream) => {
                    let (is_whole, members) = sources.entry(upstream.source).or_default();
                    *is_whole |= upstream.is_whole && with_new;
                    members.push(skill.name);
                }
                None => failures
                    .extend((!names.is_empty()).then(|| format!("{} was not installed from anywhere.", skill.name))),
            }
        }
        for (source, (is_whole, members)) in sources {
            match self.plan(memory, &source, &if is_whole { Wanted::Synced } else { Wanted::Named(&members) }).await {
                Ok(more) => plans.extend(more),
                Err(error) => failures.push(error.to_string()),
            }
        }
        Ok((plans, failures))
    }
}
