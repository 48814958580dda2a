use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Names a session. A tree goes by the id of its root.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(transparent)]
#[schemars(!transparent, with = "String")]
pub struct SessionId(Uuid);

impl SessionId {
    /// For stores, which may keep it as a UUID.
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

    /// Derived, not drawn, so that deciding the same spawn twice gives the same child.
    pub(crate) fn child(self, name: &str) -> Self {
        Self(Uuid::new_v5(&self.0, name.as_bytes()))
    }

    /// Derived, so that a second import finds the first one's root, even under another key.
    pub(crate) fn of_imported_root(key: &str) -> Self {
        Self(Uuid::nil()).child(key)
    }

    /// The first eight digits, which are enough to name a target.
    pub fn short(self) -> String {
        format!("{:08x}", self.0.as_fields().0)
    }
}

impl fmt::Display for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for SessionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for SessionId {
    type Err = crate::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse().map(Self).map_err(|_| crate::Error::Invalid(format!("`{text}` is not a session id")))
    }
}

/// Names a tool call within its session: the reply that made it, and its place in that reply.
///
/// Providers omit and repeat their own ids, so those are never used. This one prints as nine
/// hexadecimal digits, a form that every provider accepts.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
#[serde(into = "String", try_from = "String")]
pub struct CallId(u64);

impl CallId {
    pub(crate) fn new(reply: u32, index: u16) -> Self {
        Self(u64::from(reply) << 16 | u64::from(index))
    }
}

impl fmt::Display for CallId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:09x}", self.0)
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
