//! Checks that a sample of every JSON value that a release has stored can still be read without loss.

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::{Mail, Record};
use crate::{Budget, EventKind, Failure, KeyHealth, Permission, Progress, Spec};

const FORMATS: [&str; 2] = [include_str!("format_1.jsonl"), include_str!("format_2.jsonl")];

fn samples() -> impl Iterator<Item = (String, Value)> {
    FORMATS
        .iter()
        .flat_map(|file| file.lines())
        .flat_map(|line| serde_json::from_str::<Map<_, _>>(line).unwrap())
}

fn rewritten<T: Serialize + DeserializeOwned>(old: &Value) -> Value {
    json!(serde_json::from_str::<T>(&old.to_string()).unwrap_or_else(|error| panic!("{old}: {error}")))
}

/// A later version may add fields.
fn keeps(new: &Value, old: &Value) -> bool {
    match (new, old) {
        (Value::Object(_), Value::Object(old)) => old.iter().all(|(name, old)| keeps(&new[name], old)),
        (Value::Array(new), Value::Array(old)) => {
            new.len() == old.len() && new.iter().zip(old).all(|(new, old)| keeps(new, old))
        }
        _ => new == old,
    }
}

#[test]
fn what_a_release_stored_is_read_whole() {
    for (kind, old) in samples() {
        let new = match kind.as_str() {
            "record" => rewritten::<Record>(&old),
            "mail" => rewritten::<Mail>(&old),
            "spec" => rewritten::<Spec>(&old),
            "progress" => rewritten::<Progress>(&old),
            "key" => rewritten::<KeyHealth>(&old),
            "budget" => rewritten::<Budget>(&old),
            "permission" => rewritten::<Permission>(&old),
            _ => panic!("{kind}"),
        };
        assert!(keeps(&new, &old), "{old} became {new}");
    }
}

#[test]
fn each_kind_of_record_and_mail_has_a_sample() {
    let errors = [
        ("record", serde_json::from_str::<Record>("\"\"").unwrap_err().to_string()),
        ("mail", serde_json::from_str::<Mail>("\"\"").unwrap_err().to_string()),
    ];
    for (kind, error) in errors {
        // Serde's error lists the valid variants after the invalid one.
        let variants: Vec<_> = error.split('`').skip(3).step_by(2).collect();
        let has_sample = |variant: &&&str| {
            samples().any(|(sample_kind, value)| {
                sample_kind == kind && (value == **variant || value.get(variant).is_some())
            })
        };
        let missing: Vec<_> = variants.iter().filter(|variant| !has_sample(variant)).collect();
        assert!(variants.len() > 10 && missing.is_empty(), "{missing:?}");
    }
}

#[test]
fn the_wording_of_a_failed_spawn_counts_only_where_format_1_had_no_field() {
    let is_out_of_agents = |output: &str, field: Option<bool>| {
        let call = json!({
            "call": "000010000", "name": "sessions_spawn", "status": "error", "output": output, "out_of_agents": field,
        });
        let record: Record = serde_json::from_value(json!({"tool_ended": call})).unwrap();
        matches!(record.into(), EventKind::ToolEnd { out_of_agents: true, .. })
    };
    let refusal = "This tree has started max_agents (3) subagents.";
    assert!(is_out_of_agents(refusal, None));
    assert!(!is_out_of_agents(&refusal.replace('3', "0"), None));
    assert!(!is_out_of_agents(refusal, Some(false)));
    assert!(is_out_of_agents("any words", Some(true)));
}

#[test]
fn the_wording_of_a_budget_failure_counts_only_where_format_1_had_no_field() {
    let is_shared = |message: &str, field: Option<bool>| {
        let failure = json!({"kind": "budget", "message": message, "shared_budget": field});
        serde_json::from_value::<Failure>(failure).unwrap().is_of_shared_budget()
    };
    let message = "it has more to do, and 3 of the shared max_tokens (100) are left";
    assert!(is_shared(message, None));
    assert!(!is_shared(&message.replace("the shared", "the tree's"), None));
    assert!(!is_shared(message, Some(false)));
    assert!(is_shared("any words", Some(true)));
}
