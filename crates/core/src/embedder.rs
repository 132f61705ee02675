//! Turning text into vectors whose dot product says how alike two meanings are.

use async_trait::async_trait;

use crate::model::{ModelError, Price};
use crate::protocol::Events;

#[async_trait]
pub trait Embedder: Send + Sync {
    /// Vectors compare only with those made under the same name.
    fn name(&self) -> &str;

    /// `None` if it is not known.
    fn price(&self) -> Option<Price> {
        Some(Price::default())
    }

    /// Of a long text, only the start counts.
    async fn embed(&self, texts: Vec<String>, purpose: Purpose, events: &Events) -> Result<Embedded, ModelError>;
}

/// Some models are trained to treat the two differently.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Query,
    Passage,
}

pub struct Embedded {
    /// One for each text, in order, all of one size. They may have any length.
    pub vectors: Vec<Vec<f32>>,
    /// For the ledger.
    pub tokens: u64,
}
