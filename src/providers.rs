//! Models reached over HTTP.
//!
//! ```no_run
//! use broodline::providers::{Api, Provider};
//!
//! # fn main() -> Result<(), broodline::Error> {
//! let hosted = Provider::known("openai")?.model("gpt-5.2"); // takes OPENAI_API_KEY
//! let local = Provider::new("local", Api::OpenAiChat, "http://127.0.0.1:8080/v1")?.model("qwen3");
//! # Ok(())
//! # }
//! ```

mod failure;
mod known;
mod openai_chat;
mod provider;
mod transport;

pub use self::known::{KNOWN, Known};
pub use self::provider::{Api, HttpModel, Provider};
