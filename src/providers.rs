//! Models reached over HTTP, in any of four wire formats.
//!
//! ```no_run
//! use broodline::providers::{Api, Provider};
//!
//! # fn main() -> Result<(), broodline::Error> {
//! let hosted = Provider::known("anthropic")?.model("claude-sonnet-5"); // takes ANTHROPIC_API_KEY
//! let local = Provider::new("local", Api::OpenAiChat, "http://127.0.0.1:8080/v1")?.model("qwen3");
//! # Ok(())
//! # }
//! ```

mod anthropic;
mod assembly;
mod call;
mod embeddings;
mod failure;
mod family;
mod gemini;
mod image_model;
mod known;
mod model;
mod openai_chat;
mod openai_responses;
mod provider;
mod retry_hint;
mod think_tags;
mod tokens;
mod transport;

pub use self::image_model::ImageModel;
pub use self::known::{KNOWN, Known};
pub use self::model::{HttpModel, ModelOptions};
pub use self::provider::{Api, Listed, ListingError, Provider};
pub use self::tokens::{OAuthRefresh, TokenCommand};
