//! What observers see of running trees: live events for subscribers, and spans for tracing.

pub(crate) mod bus;
pub(crate) mod deltas;
pub(crate) mod spans;
pub(crate) mod topics;
