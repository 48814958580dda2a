//! The numbers in an answer, on their way to the command line's output.

use crate::support::assert_contains;
use crate::support::model_server::{Answer, ModelServer};
use crate::support::project::Project;

const ID: &str = "123456789012345678901234567890";
const PI: &str = "3.14159265358979323846";

#[tokio::test]
async fn run_and_map_keep_every_digit_of_an_answer() {
    let server = ModelServer::start(|_| {
        Answer::text(&format!("{{\n \"id\": {ID},\n \"n\": 7.0, \"more\": [{PI}, \"a b\"]\n}}"))
    })
    .await;
    let project = Project::new(&server, "");
    project.write("list.txt", "one\n");
    let schema = r#"{"type": "object", "properties": {"id": {"type": "integer"}, "n": {"type": "integer"}}}"#;
    assert_contains(project.run(&["run", "--json", "--schema", schema, "task"]).await.succeeded(), &[ID, PI]);
    for format in ["jsonl", "csv", "table"] {
        let arguments = [
            "map", "--schema", schema, "--format", format, "--reduce", "Sum up", "Do {}", "--from",
            "list.txt",
        ];
        assert_contains(project.run(&arguments).await.succeeded(), &[ID, PI, "a b"]);
    }
    let requests = server.requests();
    let reducer = requests.iter().find(|seen| seen.task().starts_with("Sum up")).unwrap();
    assert_contains(reducer.task(), &[&format!(r#""result":{{"id":{ID},"n":7,"more":[{PI},"a b"]}}"#)]);
}
