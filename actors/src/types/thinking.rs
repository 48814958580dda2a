//! The reasoning effort that is asked of a model.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::types::display_as_stored;

/// How much a model reasons before it answers. If a model refuses a level, the next lower one is tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
#[allow(missing_docs, reason = "the levels are in order, and mean what each provider makes of them")]
#[doc(alias("reasoning", "ReasoningEffort"))]
pub enum Thinking {
    Off,
    Minimal,
    Low,
    Medium,
    High,
    XHigh,
    Max,
}

impl Thinking {
    const LEVELS: [Self; 7] =
        [Self::Off, Self::Minimal, Self::Low, Self::Medium, Self::High, Self::XHigh, Self::Max];

    /// The level this many steps lower. Below `Off` is `None`, which omits the setting for a model that must
    /// think or does not support it.
    pub(crate) fn lowered(self, steps: u8) -> Option<Self> {
        Some(Self::LEVELS[(self as usize).checked_sub(steps.into())?])
    }
}

impl FromStr for Thinking {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let name = text.trim().to_lowercase();
        Self::LEVELS.into_iter().find(|level| level.to_string() == name).ok_or_else(|| {
            let levels = Self::LEVELS.map(|level| format!("`{level}`")).join(", ");
            Error::Invalid(format!("unknown level `{name}`, expected one of {levels}"))
        })
    }
}

display_as_stored!(Thinking);
