//! Programs as tools, from the config.

use serde_json::json;

use crate::support::assert_contains;
use crate::support::model_server::{Answer, ModelServer};
use crate::support::project::Project;

const TOOL: &str = r#"
[custom_tools.lookup]
description = "Look a word up"
command = "sh tools/lookup.sh"
parameters = { type = "object", properties = { word = { type = "string" } }, required = ["word"] }
"#;

#[tokio::test]
async fn a_custom_tool_gets_checked_arguments_on_stdin_and_its_script_is_out_of_reach() {
    let server = ModelServer::start(|seen| match (seen.replies(), seen.task()) {
        (0, "good") => Answer::calls(&[("lookup", json!({"word": "'; touch x; $(touch x)"}))]),
        (0, "bad") => Answer::calls(&[("lookup", json!({"word": 1}))]),
        (0, "failing") => Answer::calls(&[("lookup", json!({"word": "fail"}))]),
        (0, _) => Answer::calls(&[("write", json!({"path": "tools/lookup.sh", "content": ""}))]),
        _ => Answer::text(seen.last()),
    })
    .await;
    let project = Project::new(&server, TOOL);
    project.write("tools/lookup.sh", "echo noise $TEST_KEY. >&2; grep -v fail");
    assert_eq!(project.run(&["run", "good"]).await.succeeded(), r#"{"word":"'; touch x; $(touch x)"}"#);
    assert!(!project.path("x").exists());
    assert_contains(project.run(&["run", "bad"]).await.succeeded(), &["Bad arguments", "/word"]);
    assert_contains(project.run(&["run", "failing"]).await.succeeded(), &["noise .", "exit status: 1"]);
    assert_contains(project.run(&["run", "rewrite"]).await.succeeded(), &["read-only"]);

    for (from, to, cause) in [
        ("lookup.sh", "lookup.sh | cat", "for a shell"),
        ("\"string\"", "\"text\"", "schema is not valid"),
        ("lookup]", "read]", "two tools named"),
    ] {
        Project::new(&server, &TOOL.replace(from, to)).run(&["tools"]).await.failed(2, &[cause]);
    }
}
