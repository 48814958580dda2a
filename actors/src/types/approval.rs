//! A tool's request for the user's consent, and the answers to it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::types::display_as_stored;
use crate::{CallId, SessionId};

/// What a tool [asks leave](crate::ToolContext::ask_approval) for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Permission {
    /// What follows "wants to", such as `run without a sandbox`.
    pub action: String,
    /// All that the user must see to judge it, such as the command.
    pub detail: String,
}

/// A request that waits for the user. Give it to [`Supervisor::answer_approval`](crate::Supervisor::answer_approval).
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Approval {
    /// The session that waits.
    pub session: SessionId,
    /// Counts up from 1 in that session, so that an answer to one request never passes for the next.
    pub number: u32,
    /// The call that waits, or `None` for the session's check.
    pub call: Option<CallId>,
    /// What is asked.
    #[serde(flatten)]
    pub permission: Permission,
}

/// The user's answer to an [`Approval`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Consent {
    /// For this call.
    Once,
    /// Also for any call that asks exactly the same, in any session of this store that has the same
    /// [settings](crate::Spawn::setting), until that is revoked.
    Always,
    /// The call does not run, and the model is told so.
    Deny,
}

display_as_stored!(Consent);

/// How a call leaves its tool to wait.
#[derive(Debug, thiserror::Error)]
#[error("The call needs approval.")]
pub(crate) struct NeedsApproval(pub(crate) Permission);
