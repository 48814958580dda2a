//! Clients of the service actors: the Journal, the lanes, the key pools and the merge queues.
//!
//! Those actors restart together, because slots and key leases that are out refer to them. A client outlives a
//! restart, and the Supervisor connects it to the new actor.

pub(crate) mod journal;
pub(crate) mod key_health;
pub(crate) mod key_pools;
pub(crate) mod lanes;
pub(crate) mod merge_queues;
