//! Model APIs. A protocol is a thin codec, and a vendor is a row in `providers.toml`.

mod assemble;
mod chat;
mod embeddings;
mod encode;
pub mod http;
mod probe;
mod providers;
mod refusal;
mod remote;

pub use chat::Chat;
pub use embeddings::Embeddings;
pub use probe::served_models;
pub use providers::{Endpoint, Known, known};
