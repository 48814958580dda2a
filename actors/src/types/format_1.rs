//! Recovers the facts that storage format 1 recorded only inside a message.
//!
//! Later formats have a field for each, and these functions are used only when that field is absent. The
//! strings are what format 1 wrote, so they must not follow later changes of wording.

/// Whether this output of a failed `sessions_spawn` means that a nonzero `max_agents` was used up.
pub(crate) fn is_out_of_agents(output: &str) -> bool {
    output.split_once("tree has started max_agents (").is_some_and(|(_, limit)| !limit.starts_with('0'))
}

/// Whether this message of a budget failure names a shared budget.
pub(crate) fn is_shared_budget(message: &str) -> bool {
    message.contains("the shared")
}
