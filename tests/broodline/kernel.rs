//! The library's behaviour, on paused time.

mod agent_loop;
mod api;
mod budget;
mod checks;
mod clock;
mod compaction;
mod control;
mod cost;
mod crashes;
mod delivery;
mod events;
mod failover;
mod joins;
mod keys;
mod lanes;
mod named_agents;
mod policy;
mod questions;
mod restart;
mod retries;
mod spawn_options;
mod spawning;
mod supervision;
mod tidying;
mod worker_children;
mod workers;
