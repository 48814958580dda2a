//! Tools whose schemas a provider would refuse.

use broodline::providers::Api;
use broodline::{Agent, Arguments, BoxError, EventKind, Tool, ToolContext, ToolDefinition, async_trait};
use serde_json::{Value, json};

use super::replay::{Replay, chat, done};
use super::stage::{agent, play};

/// Returns its arguments.
struct Echo(String, Value);

#[async_trait]
impl Tool for Echo {
    fn definition(&self) -> ToolDefinition {
        ToolDefinition::with_schema(&self.0, "Echoes.", self.1.clone())
    }

    async fn call(&self, arguments: Arguments<'_>, _: &ToolContext) -> Result<String, BoxError> {
        Ok(arguments.parse::<Value>()?.to_string())
    }
}

fn with_tool(server: &Replay, model: &str, schema: &Value) -> Agent {
    agent(server.provider.model(model)).tool(Echo("notes__tag".into(), schema.clone()))
}

fn names(body: &Value) -> Vec<&str> {
    body["tools"].as_array().unwrap().iter().map(|tool| tool["function"]["name"].as_str().unwrap()).collect()
}

async fn offered(model: &str, schema: Value) -> Value {
    let server = Replay::once(Api::OpenAiChat, done(Api::OpenAiChat)).await;
    play(with_tool(&server, model, &schema)).await.answer();
    server.bodies()[0]["tools"][0]["function"].clone()
}

fn object(properties: Value) -> Value {
    json!({"type": "object", "properties": properties})
}

#[tokio::test]
async fn a_schema_is_sent_in_the_form_that_every_api_takes() {
    let text = json!({"type": "string"});
    let cases = [
        (json!({"$schema": "http://json-schema.org/draft-07/schema#", "properties": []}), object(json!({}))),
        (
            object(
                json!({"tags": {"type": ["array", "null"]}, "$x": false, "id": {"type": "any", "required": false}}),
            ),
            object(json!({"tags": {"type": ["array", "null"], "items": {}}, "id": {}})),
        ),
        (
            object(
                json!({"pair": {"type": "array", "items": [text]}, "n": {"minimum": 0, "exclusiveMinimum": true}}),
            ),
            object(
                json!({"pair": {"type": "array", "prefixItems": [text], "items": {}}, "n": {"exclusiveMinimum": 0}}),
            ),
        ),
        (
            json!({"$ref": "#/definitions/In", "definitions": {
                "In": object(json!({"a": {"$ref": "#/definitions/Id", "description": "A"}, "b": {"$ref": "other.json"}})),
                "Id": text,
            }}),
            object(json!({"a": {"type": "string", "description": "A"}, "b": {}})),
        ),
        (
            json!({"allOf": [object(json!({"a": text})), {"properties": {"b": text}, "required": ["b"]}], "not": {}}),
            json!({"type": "object", "properties": {"a": text, "b": text}, "required": ["b"]}),
        ),
    ];
    for (schema, expected) in cases {
        assert_eq!(offered("big", schema).await["parameters"], expected);
    }
}

#[tokio::test]
async fn alternatives_at_the_root_become_one_object_and_a_note() {
    let alternative = |kind: &str, field: &str| json!({"properties": {"kind": {"const": kind}, field: {"type": "string"}}, "required": ["kind", field]});
    let tool = offered("big", json!({"oneOf": [alternative("a", "id"), alternative("b", "name")]})).await;
    let properties = json!({"kind": {"anyOf": [{"const": "a"}, {"const": "b"}]}, "id": {"type": "string"}, "name": {"type": "string"}});
    assert_eq!(tool["parameters"], json!({"type": "object", "properties": properties, "required": ["kind"]}));
    let note = r#"Give one of these sets of arguments: (kind = "a", id) or (kind = "b", name)."#;
    assert_eq!(tool["description"], format!("Echoes.\n{note}"));
}

#[tokio::test]
async fn a_cycle_of_references_is_kept_except_for_gemini_and_expansion_is_bounded() {
    let tree = object(json!({"child": {"$ref": "#"}}));
    let mut expected = object(json!({"child": {"$ref": "#/$defs/type1"}}));
    expected["$defs"] = json!({"type1": expected.clone()});
    assert_eq!(offered("big", tree.clone()).await["parameters"], expected);
    assert_eq!(offered("gemini-x", tree).await["parameters"], object(json!({"child": {"type": "object"}})));

    let level = |next: usize| {
        object((0..10).map(|it| (format!("p{it}"), json!({"$ref": format!("#/$defs/{next}")}))).collect())
    };
    let mut huge = level(0);
    huge["$defs"] = (0..30).map(|number| (number.to_string(), level(number + 1))).collect();
    assert!(offered("big", huge).await.to_string().len() < 100_000);
}

#[tokio::test]
async fn an_odd_name_is_replaced_for_the_model_and_restored_for_the_tool() {
    let arguments = json!({"top": 1, "top_2": "2", "filter_name": "x"}).to_string();
    let call = json!({"tool_calls": [{"function": {"name": "notes__tag", "arguments": arguments}}]});
    let server = Replay::once(Api::OpenAiChat, chat([call])).await;
    let mut schema = object(json!({"top": {}, "$top": {"type": "integer"}, "filter[name]": {}}));
    schema["required"] = json!(["$top"]);
    let played = play(with_tool(&server, "big", &schema)).await;
    assert_eq!(server.bodies()[0]["tools"][0]["function"]["parameters"]["required"], json!(["top_2"]));
    let output = played.events.iter().find_map(|kind| match kind {
        EventKind::ToolEnd { output, .. } => serde_json::from_str::<Value>(output).ok(),
        _ => None,
    });
    assert_eq!(output, Some(json!({"top": 1, "$top": 2, "filter[name]": "x"})));
}

#[tokio::test]
async fn a_tool_that_takes_no_object_is_left_out() {
    for schema in [json!({"type": "string"}), json!({"$ref": "other.json"})] {
        assert_eq!(offered("big", schema).await["name"], "change");
    }
}

#[tokio::test]
async fn a_refused_tool_alone_is_left_out_and_is_not_tried_again() {
    let refusals = [
        "Invalid schema for function 'notes__tag': 'x' is not valid",
        "tools.0.custom.input_schema: JSON schema is invalid",
        "* GenerateContentRequest.tools[0].function_declarations[0].parameters: invalid",
        "tools.function.parameters is not a valid moonshot flavored json schema",
    ];
    for refusal in refusals {
        let server = Replay::start(Api::OpenAiChat, move |_, body| {
            if names(body).contains(&"notes__tag") { Err(refusal.into()) } else { Ok(done(Api::OpenAiChat)) }
        })
        .await;
        let schema = object(json!({"id": {"type": "string", "pattern": "x"}}));
        let played = play(with_tool(&server, "big", &schema)).await;
        assert_eq!((played.answer(), played.failures()), ("done", vec![]));
        let bodies = server.bodies();
        assert_eq!(names(bodies.last().unwrap()), names(&bodies[0])[1..], "{refusal}");
        play(with_tool(&server, "big", &schema)).await.answer();
        assert_eq!(server.bodies().len(), bodies.len() + 1);
    }
}

#[tokio::test]
async fn a_refused_tool_stays_if_its_plain_schema_is_accepted() {
    let server =
        Replay::start(Api::OpenAiChat, |_, body| match body["tools"].to_string().contains("pattern") {
            true => Err("JSON schema conversion failed: Pattern must start with '^'".into()),
            false => Ok(done(Api::OpenAiChat)),
        })
        .await;
    let id =
        json!({"description": "Its id", "anyOf": [{"type": "null"}, {"type": "string", "pattern": "x"}]});
    play(with_tool(&server, "big", &object(json!({"id": id})))).await.answer();
    let plain = object(json!({"id": {"type": "string", "description": "Its id"}}));
    assert_eq!(server.bodies()[1]["tools"][0]["function"]["parameters"], plain);
}

#[tokio::test]
async fn an_error_about_something_else_costs_no_tool() {
    let errors = [
        "tool call validation failed: parameters for tool notes__tag did not match schema",
        "tools.0.custom.surprise: Extra inputs are not permitted",
        "Invalid schema for response_format 'answer'",
    ];
    for error in errors {
        let server = Replay::start(Api::OpenAiChat, move |_, _| Err(error.into())).await;
        assert!(!play(with_tool(&server, "big", &object(json!({})))).await.outcome.is_complete());
        assert_eq!(server.bodies().len(), 1, "{error}");
    }
}

#[tokio::test]
async fn over_a_limit_on_tools_the_last_of_the_largest_server_are_left_out() {
    let server = Replay::start(Api::OpenAiChat, |_, body| match names(body).len() {
        ..=128 => Ok(done(Api::OpenAiChat)),
        count => Err(format!(
            "Invalid 'tools': array too long. Expected an array with maximum length 128, but got an array with length {count} instead."
        )),
    })
    .await;
    let equipped = || {
        let names = (0..200).map(|it| format!("notes__{it}")).chain(["time__now".to_owned()]);
        names.fold(agent(server.model()), |agent, name| agent.tool(Echo(name, object(json!({})))))
    };
    play(equipped()).await.answer();
    play(equipped()).await.answer();
    let bodies = server.bodies();
    let all = names(&bodies[0]);
    let expected = [&all[..128 - (all.len() - 200)], &all[200..]].concat();
    assert_eq!(bodies[1..].iter().map(names).collect::<Vec<_>>(), [expected.clone(), expected]);
}
