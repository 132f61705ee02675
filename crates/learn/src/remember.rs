//! Saving the user's own statements by code, so that it works at once and on any model.

use prentice_core::cues::has;
use prentice_core::history::{History, Item};

use crate::dictation::Dictation;
use crate::gate::{Admitted, Draft, Grounds};
use crate::lesson::{Learned, Lesson};
use crate::record::{Category, Origin, Source};
use crate::{Error, Memory, Result};

/// One moves to a database as well as to a city, so the name must be that of a city with a time zone.
fn is_home(statement: &str) -> bool {
    let place = |lead| Some(statement.split_once(lead)?.1.trim_end_matches(['.', '!']).trim_end_matches(" now"));
    let is_city = |place: &str| {
        jiff::tz::db().available().any(|zone| zone.as_str().ends_with(&format!("/{}", place.replace(' ', "_"))))
    };
    has(statement, "home")
        || (has(statement, "self")
            && (place(" live in ").is_some_and(|place| place.starts_with(char::is_uppercase))
                || place(" moved to ").is_some_and(is_city)))
}

/// What the statement gives the one value of, if that is plain: a home, a name, or a figure after "is".
fn subject(statement: &str) -> &str {
    let is_figure =
        |value: &str| value.contains(|c: char| c.is_ascii_digit()) && !value.trim_start_matches("now ").contains(' ');
    match statement.rsplit_once(" is ") {
        _ if is_home(statement) => "where the user lives",
        _ if has(statement, "name") => "the user's name",
        Some((subject, value)) if is_figure(value) && subject.len() < 200 => subject,
        _ => "",
    }
}

impl Memory {
    /// All that is learned where the model is too small to curate: the user's own sentences on their ways.
    pub async fn keep_habits(&self, lesson: &Lesson, history: &History, conversation: &str) -> Result<Learned> {
        let mut learned = Learned::default();
        for item in lesson.items(history) {
            if let Item::User { number, said, .. } = item {
                let taken = self.remember(&Dictation::of_habits(&said.text), *number, conversation).await?;
                learned.changes.extend(taken.iter().flatten().map(Admitted::tell));
            }
        }
        Ok(learned)
    }

    /// Gives each statement's record, or why it was refused. `number` is that of the user's message.
    pub(crate) async fn remember(
        &self,
        dictation: &Dictation,
        number: u32,
        conversation: &str,
    ) -> Result<Vec<std::result::Result<Admitted, String>>> {
        let mut taken = Vec::new();
        for (statement, sentence) in &dictation.statements {
            let draft = self.draft_of(statement.strip_prefix("to ").unwrap_or(statement));
            let grounds = || {
                Grounds::of(Source::new(&format!("user:{number}"), Some(conversation), "", sentence), Origin::Dictated)
            };
            let mut admitted = self.create(draft.clone(), grounds()).await;
            // The check was not the user's idea, so it must not stand in their way.
            if admitted.is_err() && draft.check.is_some() {
                admitted = self.create(Draft { check: None, ..draft }, grounds()).await;
            }
            taken.push(match admitted {
                Err(Error::Refused(why)) => Err(why),
                admitted => Ok(admitted?),
            });
        }
        Ok(taken)
    }

    fn draft_of(&self, statement: &str) -> Draft {
        let (is_order, is_personal) = (has(statement, "order") || has(statement, "name"), has(statement, "self"));
        let category = match (is_order, is_personal) {
            (true, true) => Category::Preference,
            (true, false) => Category::Rule,
            (false, _) => Category::Fact,
        };
        let check = (category == Category::Fact).then(|| self.anchor(statement)).flatten();
        let is_local =
            has(statement, "here") || check.is_some() || prentice_core::text::paths(statement).next().is_some();
        // What is said in the home folder is about no project.
        let is_at_home = std::env::home_dir()
            .and_then(|home| home.canonicalize().ok())
            .is_some_and(|home| home.starts_with(&self.workspace));
        let everywhere = Some(!is_local && (is_personal || is_order || is_at_home));
        Draft {
            category,
            applies_to: subject(statement).into(),
            lemma: statement.into(),
            check,
            everywhere,
            workspace: None,
        }
    }
}
