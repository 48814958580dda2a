//! The identifiers of sessions and tool calls. How they are derived is part of the stored format.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Identifies a session. A tree is identified by the id of its root.
#[derive(
    Clone,
    Copy,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    derive_more::Debug,
    derive_more::Display,
)]
#[debug("{_0}")]
#[serde(transparent)]
#[schemars(!transparent, with = "String")]
pub struct SessionId(pub(super) Uuid);

impl SessionId {
    /// Builds an id from the bits of a UUID, for implementers of a store.
    pub fn from_u128(bits: u128) -> Self {
        Self(Uuid::from_u128(bits))
    }

    /// The bits of its UUID.
    pub fn as_u128(self) -> u128 {
        self.0.as_u128()
    }

    pub(crate) fn random() -> Self {
        Self(Uuid::new_v4())
    }

    /// Derives a child's id deterministically, so that repeating a spawn decision gives the same child.
    pub(crate) fn child(self, name: &str) -> Self {
        Self(Uuid::new_v5(&self.0, name.as_bytes()))
    }

    /// Derives an imported root's id from its original key, so that a second import finds it even if it was
    /// renamed.
    pub(crate) fn of_imported_root(key: &str) -> Self {
        Self(Uuid::nil()).child(key)
    }

    /// The first eight hexadecimal digits, which are accepted as a target.
    pub fn short(self) -> String {
        format!("{:08x}", self.0.as_fields().0)
    }
}

/// Identifies a tool call within its session, by the number of its reply and its position there.
///
/// Providers' own ids are never used, because they can be missing or repeated. This id is displayed as nine
/// hexadecimal digits, which every provider accepts.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    derive_more::Display,
)]
#[display("{_0:09x}")]
#[serde(into = "String", try_from = "String")]
pub struct CallId(u64);

impl CallId {
    pub(crate) fn new(reply: u32, index: u16) -> Self {
        Self(u64::from(reply) << 16 | u64::from(index))
    }
}

impl From<CallId> for String {
    fn from(id: CallId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for CallId {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        u64::from_str_radix(&text, 16).map(Self)
    }
}
