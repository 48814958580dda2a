//! The reasoning effort that is asked of a model.

use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::types::display_as_stored;

/// How much a model reasons before it answers. If a model lacks a level, the nearest that it accepts is used.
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

    /// The level to ask for in place of this one, once `refusals` others have been refused. The nearest comes first,
    /// and the lower of two that are equally near. Any thinking is nearer than `Off`. `None` omits the setting.
    pub(crate) fn substitute(self, accepted: Option<&[Self]>, refusals: u8) -> Option<Self> {
        let mut levels = accepted.unwrap_or(&Self::LEVELS).to_vec();
        levels.sort_by_key(|level| {
            (*level == Self::Off && self != Self::Off, (*level as u8).abs_diff(self as u8), *level)
        });
        levels.get(usize::from(refusals)).copied()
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
