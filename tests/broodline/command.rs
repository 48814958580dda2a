//! The real binary, against a strict model server on loopback.

mod bad_input;
mod compacting;
mod control;
mod demo;
mod killed;
mod model_config;
mod model_health;
mod real_model;
mod running;
mod terminal;

use serde_json::{Value, json};

fn spawn(name: &str) -> (&'static str, Value) {
    ("sessions_spawn", json!({"task": name, "label": name}))
}

fn join() -> (&'static str, Value) {
    ("sessions_yield", json!({"until": "all"}))
}

fn exec(command: &str) -> (&'static str, Value) {
    ("exec", json!({"command": command}))
}
