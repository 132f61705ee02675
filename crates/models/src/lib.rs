//! Model APIs. A protocol is a thin codec, and a vendor is a row in `providers.toml`.

mod assemble;
mod chat;
mod encode;
pub mod http;
mod probe;
mod providers;
mod refusal;

pub use chat::Chat;
pub use probe::served_models;
pub use providers::{Endpoint, Known, known};
