//! Memory, skills, and learning from the journal.
//!
//! A model proposes and code decides. Every write passes [`gate`], which asks for evidence that really
//! exists and runs the record's check; every recall runs that check again before the record is believed.

mod anchor;
pub mod check;
mod controls;
mod curator;
pub mod dictation;
mod evidence;
pub mod gate;
mod hygiene;
pub mod lesson;
pub mod log;
pub mod markdown;
mod memory;
mod owner;
mod past;
mod profile;
pub mod recall;
mod reconcile;
pub mod record;
mod remember;
pub mod skills;
mod transcript;
pub mod trigger;

pub use memory::Memory;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A rule of memory stands in the way. It says which, and what would do instead.
    #[error("{0}")]
    Refused(String),
    #[error(transparent)]
    Store(#[from] prentice_store::StoreError),
}

pub type Result<T> = std::result::Result<T, Error>;

fn refuse<T>(why: impl Into<String>) -> Result<T> {
    Err(Error::Refused(why.into()))
}

impl From<Error> for prentice_core::tool::ToolError {
    fn from(error: Error) -> Self {
        Self::Failed(error.to_string())
    }
}

/// The user's own calendar day.
pub fn day(time: jiff::Timestamp) -> jiff::civil::Date {
    jiff::tz::TimeZone::system().to_datetime(time).date()
}
