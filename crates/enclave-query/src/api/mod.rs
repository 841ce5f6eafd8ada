//! What a caller asks for: an engine, its queries and their results.

#[cfg(not(target_env = "sgx"))]
mod baseline;
mod builder;
mod engine;
mod query;
mod session;

pub use self::builder::EngineBuilder;
pub use self::engine::Engine;
pub use self::query::{Query, Rows};
pub use self::session::Session;
