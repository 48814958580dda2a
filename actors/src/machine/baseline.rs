//! All that a worker's log amounts to at the start of a generation, so that the log before it can be deleted.
//!
//! Unlike a snapshot this is no cache, so its JSON is part of the stored format.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::children::Children;
use super::merge::Merging;
use super::operations::Operations;
use super::prompt_setup::PromptSetup;
use crate::{Progress, Settings, Timestamp};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Baseline {
    /// The number of the session's last record before this one.
    pub(super) after: u64,
    pub(super) running_since: Timestamp,
    pub(super) progress: Progress,
    pub(super) children: Children,
    pub(super) approvals: u32,
    pub(super) prompt_setup: Option<Arc<PromptSetup>>,
    pub(super) last_text: Option<Arc<str>>,
    pub(super) restarts: VecDeque<Timestamp>,
    /// The settings of its worktree, if it has one. A store that is moved finds their paths by this name.
    pub(super) worktree: Option<Settings>,
    pub(super) merging: Merging,
    pub(super) checkpoint: Option<Arc<str>>,
    pub(super) last_signal: u64,
    pub(super) rejected_signals: Arc<BTreeSet<u64>>,
    pub(super) instruction: Option<Arc<str>>,
    pub(super) unscreened_steer: Option<u64>,
    pub(super) screened_mail: u64,
    pub(super) has_ended: bool,
    pub(super) operations: Operations,
}
