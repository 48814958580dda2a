//! The limits on a script.

use std::time::Duration;

/// The maximum size of a script.
pub const MAX_SCRIPT_BYTES: usize = 1 << 20;
/// The maximum size of a script's `args`, as JSON.
pub const MAX_ARGS_BYTES: usize = 2 << 20;
/// The maximum size of one result that a script gets, as JSON.
pub const MAX_RESULT_BYTES: usize = 3 << 20;
/// The memory of a script's engine, which also holds the prompts of its unfinished calls.
pub const MAX_MEMORY_BYTES: usize = 256 << 20;
/// The size of a script's stack.
pub const MAX_STACK_BYTES: usize = 4 << 20;
/// The default limit on the processor time that a script takes between one result and the next.
pub const DEFAULT_MAX_CPU: Duration = Duration::from_secs(10);
/// The default limit on the `agent()` calls of one run.
pub const DEFAULT_MAX_AGENTS: u32 = 20_000;
/// The same default, for a run that a model started.
pub const DEFAULT_MAX_AGENTS_FOR_MODEL: u32 = 2_000;
/// The maximum number of other calls in one run: sleeps, signals, questions and nested workflows.
pub const MAX_WAITS: u32 = 100_000;
/// How much one run may log. Later lines are dropped.
pub const MAX_LOG_BYTES: usize = 2 << 20;
