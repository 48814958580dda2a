//! Schemas and answers that would take unbounded time, memory or stack.

use std::sync::Arc;

use broodline::store::{Batch, Write};
use broodline::{Error, FailureKind, Outcome, Reply};
use serde_json::{Map, Value, json};

use crate::support::assert_contains;
use crate::support::rig::*;

/// A chain of definitions, each made from its own number and a reference to the next.
fn chain(length: usize, link: impl Fn(usize, Value) -> Value, last: Value) -> Value {
    let mut definitions = Map::new();
    for n in 0..length {
        definitions.insert(format!("d{n}"), link(n, json!({"$ref": format!("#/$defs/d{}", n + 1)})));
    }
    definitions.insert(format!("d{length}"), last);
    json!({"$ref": "#/$defs/d0", "$defs": definitions})
}

fn doubling() -> Value {
    chain(40, |_, next| json!({"allOf": [next, next]}), json!({"type": "string"}))
}

/// Like [`doubling`], but the keyword `name` names each definition, and the keyword `reference` refers to it.
fn doubling_by(name: &str, prefix: &str, reference: &str) -> Value {
    let link = |n: usize, _| {
        let next = json!({reference: format!("{prefix}n{}", n + 1)});
        json!({name: format!("n{n}"), "allOf": [next, next]})
    };
    let mut schema = chain(40, link, json!({name: "n40"}));
    schema["$id"] = json!("https://example.test/root");
    schema
}

/// The outcome of a session whose model always gives this answer.
async fn outcome_of(schema: Value, answer: String) -> Outcome {
    let rig = Rig::timed(move |_| (0, Reply::text(&answer)));
    ended(&rig.start().await.spawn("main", "root").schema(schema).await.unwrap()).await
}

fn nested_arrays(depth: usize, innermost: &str) -> String {
    format!("{}{innermost}{}", "[".repeat(depth), "]".repeat(depth))
}

#[tokio::test(start_paused = true)]
async fn a_schema_past_a_limit_is_refused_at_the_spawn_however_it_is_written() {
    let too_large = "more than 100000 subschemas";
    let many_bindings: Map<_, _> = (0..60)
        .map(|n| {
            (
                format!("d{n}"),
                json!({"$id": format!("https://example.test/{n}"), "$dynamicAnchor": format!("a{}", n / 2)}),
            )
        })
        .collect();
    let cases = [
        (doubling(), too_large),
        (doubling_by("$anchor", "#", "$ref"), too_large),
        (doubling_by("$id", "", "$ref"), too_large),
        (doubling_by("$dynamicAnchor", "#", "$dynamicRef"), too_large),
        (chain(40, |_, next| json!({"properties": {"a": next, "b": next}}), json!({})), too_large),
        (chain(40, |_, next| json!({"anyOf": [next, next]}), json!({"items": {"$ref": "#"}})), too_large),
        (json!({"$defs": many_bindings}), too_large),
        (chain(2_000, |_, next| next, json!({})), "more than 256 subschemas deep"),
        (chain(2, |_, next| json!({"not": next}), json!({"$ref": "#"})), "refers to itself"),
        ((0..126).fold(json!({}), |inner, _| json!({"items": inner})), "more than 100 levels"),
        (json!({"const": (0..126).fold(json!(1), |inner, _| json!([inner]))}), "more than 100 levels"),
        (json!({"pattern": "((a{1000}){1000}){1000}"}), "compile to more than"),
        (json!({"pattern": "(a+)\\1"}), "refer back"),
        (json!({"description": "x".repeat(100_000)}), "at most 100000 bytes"),
    ];
    let process = Rig::timed(|_| (0, Reply::default())).start().await;
    for (schema, cause) in cases {
        match process.spawn("main", "root").schema(schema).await {
            Err(Error::Invalid(refusal)) => assert_contains(refusal, &[cause]),
            other => panic!("expected {cause:?}, got {other:?}"),
        }
    }
    assert_eq!(process.sessions().await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn a_model_is_told_that_its_schema_is_too_large_and_goes_on() {
    let rig = Rig::timed(|turn| match turn.replies() {
        0 => (0, spawn_with("child", json!({"outputSchema": doubling()}))),
        _ => (0, Reply::text(turn.last())),
    });
    assert_contains(answer(&rig.begin().await.1).await, &["more than 100000 subschemas"]);
}

#[tokio::test(start_paused = true)]
async fn a_stored_schema_past_a_limit_fails_its_session_and_not_the_process() {
    let template = Rig::timed(|_| (FOR_EVER, Reply::default()));
    let mut spec = template.begin().await.1.row().await.unwrap().spec;
    spec.output_schema = Some(doubling());
    let rig = Rig::timed(|_| (0, Reply::text("1")));
    (rig.open)().write(Arc::new(Batch::new(vec![Write::Enqueue(spec.into(), Vec::new())]))).await.unwrap();

    let outcome = rig.start().await.outcome("root").await;
    assert_eq!((kind(&outcome), rig.turns("root").len()), (Some(FailureKind::CheckFailed), 1));
    assert_contains(outcome, &["more than 100000 subschemas"]);
}

#[tokio::test(start_paused = true)]
async fn recursive_schemas_are_accepted_and_enforced() {
    // Each of thirty kinds of node may hold any of the others.
    let any_node =
        json!({"anyOf": (0..30).map(|n| json!({"$ref": format!("#/$defs/k{n}")})).collect::<Vec<_>>()});
    let node = |n| json!({"type": "object", "required": ["kind"], "properties": {"kind": {"const": n}, "next": any_node}});
    let nodes: Map<_, _> = (0..30).map(|n| (format!("k{n}"), node(n))).collect();
    let linked =
        |last| (0..20).fold(json!({"kind": last}), |next, _| json!({"kind": 0, "next": next})).to_string();
    let cases = [
        (json!({"type": "array", "items": {"$ref": "#"}}), nested_arrays(120, ""), nested_arrays(120, "1")),
        (
            json!({"$dynamicAnchor": "list", "type": "array", "items": {"$dynamicRef": "#list"}}),
            nested_arrays(5, ""),
            nested_arrays(5, "1"),
        ),
        (json!({"$ref": "#/$defs/k0", "$defs": nodes}), linked(29), linked(30)),
        (
            json!({"$ref": "https://json-schema.org/draft/2020-12/schema"}),
            r#"{"items":{"type":"string"}}"#.into(),
            r#"{"items":{"type":7}}"#.into(),
        ),
    ];
    for (schema, good, bad) in cases {
        assert_eq!(outcome_of(schema.clone(), good.clone()).await.result, Some(good));
        assert_contains(outcome_of(schema, bad).await, &["check_failed", "does not match"]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_is_costly_to_check_is_rejected_in_bounded_work() {
    let again = json!({"items": {"$ref": "#"}});
    let branching = json!({"type": "array", "anyOf": [again, again, again]});
    let deep =
        chain(120, |_, next| json!({"allOf": [next]}), json!({"type": "array", "items": {"$ref": "#"}}));
    let thorough =
        json!({"items": {"allOf": (0..2_000).map(|n| json!({"not": {"const": n + 1}})).collect::<Vec<_>>()}});
    let cases = [
        (branching, nested_arrays(100, "1"), "does not match"),
        (deep, nested_arrays(120, "1"), "turned down"),
        (thorough, json!(vec![0; 5_000]).to_string(), "too much work"),
        (json!({"items": {"type": "string"}}), json!(vec![0; 50_000]).to_string(), "at `/0`"),
        (json!({"pattern": "^(a+)+$"}), json!("a".repeat(100) + "b").to_string(), "does not match"),
        (json!({}), nested_arrays(10_000, ""), "recursion limit"),
    ];
    for (schema, answer, cause) in cases {
        assert_contains(outcome_of(schema, answer).await, &["check_failed", cause]);
    }
}

/// The only thread for blocking work is taken, so the check cannot even begin.
#[test]
fn a_check_of_a_schema_holds_up_neither_other_sessions_nor_a_kill() {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(1).build().unwrap();
    runtime.block_on(async {
        let (_release, held) = std::sync::mpsc::channel::<()>();
        tokio::task::spawn_blocking(move || held.recv());
        let process = Rig::timed(|_| (0, Reply::text("1"))).start().await;
        let checked = process.spawn("main", "checked").schema(json!({})).await.unwrap();
        let mut events = checked.events(0);
        while !matches!(events.next().await.unwrap().unwrap().kind, broodline::EventKind::CheckStart { .. }) {
        }

        assert_eq!(answer(&process.spawn("main", "other").await.unwrap()).await, "1");
        checked.kill().await.unwrap();
        assert_eq!(ended(&checked).await.end_reason, broodline::EndReason::Killed);
    });
}
