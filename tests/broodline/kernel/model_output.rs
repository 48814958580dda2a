//! Arguments that do not quite fit their schema, calls that come as text, and the numbers in an answer.

use std::sync::Arc;

use broodline::store::Memory;
use broodline::testing::ScriptedModel;
use broodline::{
    Advice, Agent, Arguments, BoxError, FailureKind, Hook, HookContext, HookPoint, Moment, Outcome, Reply,
    Supervisor, Tool, ToolContext, ToolDefinition, async_trait,
};
use parking_lot::Mutex;
use serde_json::{Value, json};

/// As a hook and as the tool `write`, it notes the arguments that it sees.
#[derive(Clone, Default)]
struct Witness(Arc<Mutex<Vec<Value>>>);

#[async_trait]
impl Tool for Witness {
    fn definition(&self) -> ToolDefinition {
        let properties = json!({
            "path": {"type": "string"},
            "note": {"type": "string"},
            "count": {"anyOf": [{"type": "integer"}, {"type": "null"}]},
            "ratio": {"type": "number"},
            "dryRun": {"type": "boolean"},
            "mode": {"enum": ["fast", "slow"]},
            "either": {"type": ["string", "integer"]},
            "anything": {},
            "rows": {"type": "array", "items": {"$ref": "#/$defs/row"}},
            "limits": {"type": "object", "properties": {"cpu": {}}, "additionalProperties": {"type": "integer"}},
        });
        let row = json!({"type": "object", "properties": {"id": {"type": "integer"}, "next": {"$ref": "#/$defs/row"}}});
        let schema =
            json!({"type": "object", "properties": properties, "required": ["ratio"], "$defs": {"row": row}});
        ToolDefinition::with_schema("write", "Writes.", schema).alias("path", &["file_path"])
    }

    async fn call(&self, arguments: Arguments<'_>, _: &ToolContext) -> Result<String, BoxError> {
        self.0.lock().push(arguments.parse()?);
        Ok("written".into())
    }
}

#[async_trait]
impl Hook for Witness {
    fn name(&self) -> &str {
        "witness"
    }

    fn points(&self) -> Vec<HookPoint> {
        vec![HookPoint::BeforeToolCall]
    }

    async fn call(&self, moment: &Moment, _: &HookContext) -> Result<Advice, BoxError> {
        self.0.lock().push(json!(moment)["arguments"].clone());
        Ok(Advice::default())
    }
}

/// The model gives this reply so many times, and then `done`.
async fn run(reply: Reply, times: usize, schema: Option<Value>) -> (Outcome, Vec<Value>) {
    let model = ScriptedModel::new(move |turn| {
        std::future::ready(Ok(if turn.replies() < times { reply.clone() } else { Reply::text("done") }))
    });
    let witness = Witness::default();
    let builder = Supervisor::builder(Memory::new()).agent("main", Agent::new(model).tool(witness.clone()));
    let supervisor = builder.hook(witness.clone()).start().await.unwrap();
    let spawn = schema.into_iter().fold(supervisor.spawn("main", "task"), |spawn, it| spawn.schema(it));
    let outcome = spawn.await.unwrap().wait().await.unwrap();
    (outcome, std::mem::take(&mut *witness.0.lock()))
}

#[tokio::test(start_paused = true)]
async fn hooks_and_the_tool_see_the_same_arguments_read_by_the_schema() {
    let read = [
        (
            json!({"count": "2", "ratio": "0.5", "dryRun": "False"}),
            json!({"count": 2, "ratio": 0.5, "dryRun": false}),
        ),
        (json!({"count": 2.0, "ratio": 2.0}), json!({"count": 2, "ratio": 2.0})),
        (
            json!({"rows": r#"[{"id":"1","next":"{\"id\":2.0}"}]"#}),
            json!({"rows": [{"id": 1, "next": {"id": 2}}]}),
        ),
        (json!({"limits": {"CPU": "1"}}), json!({"limits": {"CPU": 1}})),
        (json!({"count": "", "mode": "", "rows": " ", "path": null, "dryRun": "null"}), json!({})),
        (json!({"file_path": "a", "dry_run": "true"}), json!({"path": "a", "dryRun": true})),
        (json!({"file_path": "a", "path": "a"}), json!({"path": "a"})),
    ];
    let unchanged = [
        json!({"note": "", "path": "[1]", "either": "2", "anything": "true", "count": null, "other": ""}),
        json!({"count": "2.5", "ratio": "0.12345678901234567890123", "dryRun": "1", "rows": "a,b"}),
        json!({"count": "123456789012345678901234567890", "ratio": ""}),
        json!({"file_path": "a", "path": "b"}),
    ];
    for (written, expected) in read.into_iter().chain(unchanged.map(|it| (it.clone(), it))) {
        assert_eq!(run(Reply::call("write", written), 1, None).await.1, [expected.clone(), expected]);
    }
}

/// Replaces a call's arguments with some that need reading.
struct Rewriter;

#[async_trait]
impl Hook for Rewriter {
    fn name(&self) -> &str {
        "rewriter"
    }

    fn points(&self) -> Vec<HookPoint> {
        vec![HookPoint::BeforeToolCall]
    }

    async fn call(&self, _: &Moment, _: &HookContext) -> Result<Advice, BoxError> {
        Ok(Advice::default().arguments(json!({"file_path": "b", "ratio": "2"})))
    }
}

#[tokio::test(start_paused = true)]
async fn a_guards_arguments_are_read_by_the_schema_before_the_next_guard_and_the_tool() {
    let model = ScriptedModel::new(|turn| {
        let reply = if turn.replies() == 0 { Reply::call("write", json!({})) } else { Reply::text("done") };
        std::future::ready(Ok(reply))
    });
    let witness = Witness::default();
    let builder = Supervisor::builder(Memory::new()).agent("main", Agent::new(model).tool(witness.clone()));
    let supervisor = builder.hook(Rewriter).hook(witness.clone()).start().await.unwrap();
    supervisor.spawn("main", "task").await.unwrap().wait().await.unwrap();
    assert_eq!(*witness.0.lock(), vec![json!({"path": "b", "ratio": 2}); 2]);
}

const CALL: &str = r#"{"name": "write", "arguments": {"path": "a"}}"#;

#[tokio::test(start_paused = true)]
async fn a_call_written_as_text_is_no_answer_and_does_not_run() {
    let calls = [
        "@",
        "[@]",
        "```json\n@\n```",
        "I will write it.\n@",
        "<tool_call>\n@\n</tool_call>",
        "Let me write it.<tool_call>@</tool_call>",
        "<tool_call>write\n<arg_key>path</arg_key><arg_value>a</arg_value></tool_call>",
        "<function=write>\n<parameter=path>\n```\na\n</parameter>\n</function>",
        "[TOOL_CALLS]write[ARGS]{\"path\": \"a\"}",
        "[TOOL_CALLS] [@]",
        r#"<|python_tag|>{"type": "function", "name": "write", "parameters": {}}"#,
        "[write(path=\"a\")]",
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>write\n```json\n{}\n```<｜tool▁call▁end｜>",
        "<|tool_calls_section_begin|><|tool_call_begin|>functions.write:0<|tool_call_argument_begin|>{}<|tool_call_end|>",
        "<|start|>assistant<|channel|>commentary to=functions.write <|constrain|>json<|message|>{}<|call|>",
        "We need to write.assistantcommentary to=functions.write json{}",
        "Now:\n\n<function_calls>\n<invoke name=\"write\">\n<parameter name=\"path\">a</parameter>\n</invoke>\n</function_calls>",
    ];
    for text in calls.map(|text| text.replace('@', CALL)) {
        let (outcome, seen) = run(Reply::text(&text), 2, None).await;
        assert_eq!((outcome.result.as_deref(), seen), (Some("done"), vec![]), "{text}");
        let (outcome, _) = run(Reply::text(&text), 3, None).await;
        assert_eq!(outcome.error.map(|error| error.kind), Some(FailureKind::NoAnswer));
    }
}

#[tokio::test(start_paused = true)]
async fn an_answer_that_only_shows_a_call_is_an_answer() {
    let answers = [
        format!("It looks like this:\n```\n<tool_call>{CALL}</tool_call>\n```"),
        format!("It looks like this:\n\n    <tool_call>{CALL}</tool_call>"),
        format!("Qwen writes <tool_call>{CALL}</tool_call>"),
        format!("<tool_call>{CALL}</tool_call>\nThat is the format."),
        format!("{{\"example\": {CALL}}}"),
        json!({"log": "It failed. <function=write></function>"}).to_string(),
        CALL.replace("write", "get_weather"),
        r#"{"name": "write", "description": "Writes.", "parameters": {}}"#.into(),
    ];
    for answer in answers {
        assert_eq!(run(Reply::text(&answer), 1, None).await.0.result, Some(answer));
    }
    let (outcome, _) = run(Reply::text(CALL), 1, Some(json!({"type": "object"}))).await;
    assert_eq!(outcome.result.as_deref(), Some(CALL));
}

#[tokio::test(start_paused = true)]
async fn an_answer_keeps_its_digits_and_only_an_integer_loses_its_point() {
    let schema =
        json!({"type": "object", "properties": {"z": {"type": "array", "items": {"type": "integer"}}}});
    let rest = r#""price": 19.00, "id": 123456789012345678901234567890, "pi": 3.14159265358979323846, "text": "7.0"}"#;
    let answer = format!(r#"{{"z": [7.0, -1.5e3, 0.0, 9007199254740993.0], {rest}"#);
    let (outcome, _) = run(Reply::text(answer), 1, Some(schema)).await;
    assert_eq!(outcome.result, Some(format!(r#"{{"z": [7, -1500, 0, 9007199254740993], {rest}"#)));
}
