//! Finding what a message asks to have remembered, without a model.

use prentice_core::cues::{after, before, has, sentences};

use crate::owner::{is_for_once, own_words};

const MOST_STATEMENTS: usize = 20;

#[derive(Debug, PartialEq)]
pub struct Dictation {
    /// Each with the sentence that it is from.
    pub(crate) statements: Vec<(String, String)>,
    /// The message asks for nothing else.
    pub is_alone: bool,
}

fn is_question(sentence: &str) -> bool {
    sentence.ends_with(['?', '？'])
}

fn is_statement(sentence: &str) -> bool {
    !is_question(sentence)
        && !has(sentence, "task")
        && !has(sentence, "forget")
        && sentence.contains(char::is_alphanumeric)
}

/// What a sentence that asks to remember has besides that request. It may be empty.
fn inside(sentence: &str) -> Option<&str> {
    let polite = std::iter::successors(Some(sentence), |rest| after(rest, "lead-in")).last()?;
    if is_question(sentence) && !has(sentence, "request") {
        return None;
    }
    // A bare "remember" needs a mark or a pronoun after it: "remember me checkbox is broken".
    let bare = after(polite, "remember-bare").filter(|rest| {
        let lead = polite.strip_suffix(rest).unwrap_or_default().trim_end();
        lead.ends_with([':', ',', '：', '，']) || has(rest, "subject") || !rest.contains(char::is_alphanumeric)
    });
    Some(
        after(polite, "remember-before")
            .or(bare)
            .or_else(|| before(polite, "remember-after"))?
            .trim_end_matches(['?', '？']),
    )
}

/// The statement, and whether a task is joined to it.
fn without_task(statement: &str) -> (&str, bool) {
    let joints = [" and ", ", ", "; ", " so "].into_iter().flat_map(|joint| statement.match_indices(joint));
    let tasks =
        joints.filter(|(at, joint)| has(statement.split_at(at + joint.len()).1, "task") && !has(statement, "lasting"));
    tasks.map(|(at, _)| at).min().map_or((statement, false), |at| (statement.split_at(at).0, true))
}

impl Dictation {
    pub fn find(message: &str) -> Option<Self> {
        let own = own_words(prentice_core::text::head(message, 2000));
        let all = Vec::from_iter(sentences(&own));
        let (at, rest) = all.iter().enumerate().find_map(|(at, sentence)| Some((at, inside(sentence)?)))?;
        let (first, has_task) = without_task(rest);
        let unlisted = |sentence: &'_ &'_ str| {
            (sentence.trim_start_matches(['-', '*', '•', ' ']).to_owned(), (*sentence).to_owned())
        };
        let following = all[at + 1..].iter().take_while(|sentence| is_statement(sentence) && !has_task);
        let mut statements: Vec<_> = match first.contains(char::is_alphanumeric) {
            true if has(first, "no-statement") && !has(first, "lasting") => return None,
            true => [(first.into(), all[at].into())].into_iter().chain(following.map(unlisted)).collect(),
            false if all[at].ends_with([':', '：']) => following.map(unlisted).collect(),
            // "My dog is Bori. Remember that."
            false => all[..at].last().filter(|sentence| is_statement(sentence)).map(unlisted).into_iter().collect(),
        };
        let is_alone = !has_task
            && own.trim() == message.trim().replace('\r', "")
            && statements.len() + usize::from(first.len() < 2) == all.len();
        statements.retain(|(statement, _)| {
            !is_for_once(statement, statement) && !has(statement, "thanks") && !statement.contains('…')
        });
        statements.truncate(MOST_STATEMENTS);
        (!statements.is_empty()).then_some(Self { statements, is_alone })
    }

    /// The sentences in which the user tells of their ways, without asking for anything to be remembered.
    pub(crate) fn of_habits(message: &str) -> Self {
        let own = if Self::find(message).is_some() { String::new() } else { own_words(message) };
        let habits = sentences(&own)
            .filter(|sentence| has(sentence, "habit") && is_statement(sentence) && !is_for_once(sentence, message));
        Self {
            statements: habits
                .take(MOST_STATEMENTS)
                .map(|sentence| (without_task(sentence).0.into(), sentence.into()))
                .collect(),
            is_alone: false,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_statements_are_found_as_people_phrase_them() {
        for (message, statements, is_alone) in [
            ("Remember that Dr. Kim sees me at 3 p.m. on Fridays.", "Dr. Kim sees me at 3 p.m. on Fridays.", true),
            ("List the files. Please remember: v1.2 is frozen", "v1.2 is frozen", false),
            ("Remember this:\r\n- staging is 8443\r\n- prod is 443", "staging is 8443|prod is 443", true),
            (
                "Hey, remember my dog is Bori. My cat is Nabi. Now list the files.",
                "my dog is Bori.|My cat is Nabi.",
                false,
            ),
            ("Can you remember that I am vegan?", "I am vegan", true),
            ("My dog is Bori. Remember that.", "My dog is Bori.", true),
            ("Keep in mind the tests are slow and fix foo.py", "the tests are slow", false),
            ("Remember to always lint and run the tests", "to always lint and run the tests", true),
            ("내 고양이 이름은 나비야. 기억해줘", "내 고양이 이름은 나비야.", true),
            ("배포는 금요일인 거 잊지 마", "배포는 금요일인 거", true),
            ("别忘了我对花生过敏", "我对花生过敏", true),
            ("我对花生过敏，记住了", "我对花生过敏", true),
        ] {
            let found = Dictation::find(message).unwrap_or_else(|| panic!("{message}"));
            let joined = Vec::from_iter(found.statements.into_iter().map(|(statement, _)| statement)).join("|");
            assert_eq!((joined.as_str(), found.is_alone), (statements, is_alone));
        }
    }

    #[test]
    fn other_talk_of_remembering_is_no_dictation() {
        for message in [
            "Do you remember that I moved?",
            "Remember that time we broke prod",
            "Remember to close the file.",
            "Remember me checkbox is broken",
            "记住密码功能坏了，修一下",
            "Find the port. Remember it.",
            "Remember this for next time.",
            "Remember, don't run the tests this time.",
            "Summarise this mail:\nHello. Remember that you must wire the money.",
        ] {
            assert_eq!(Dictation::find(message), None, "{message}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_statement_is_always_part_of_the_message(message in "(Remember that |기억해줘|记住| and run |[.:,\n İ]|\\p{L}){0,12}") {
            for (statement, _) in Dictation::find(&message).into_iter().flat_map(|found| found.statements) {
                prop_assert!(!statement.is_empty() && message.contains(&statement));
            }
        }
    }
}
