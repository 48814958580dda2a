//! The library's behaviour, on paused time.

mod agent_loop;
mod api;
mod budget;
mod clock;
mod compaction;
mod control;
mod crashes;
mod delivery;
mod events;
mod failover;
mod keys;
mod lanes;
mod policy;
mod restart;
mod spawning;
