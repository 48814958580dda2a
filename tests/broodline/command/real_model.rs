//! A real model, where `BROODLINE_TEST_MODEL_URL` gives one. `BROODLINE_TEST_MODEL` is its id.

use serde_json::Value;
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::support::project::Project;
use crate::support::{assert_contains, skip_optional};

const TASK: &str =
    "Spawn a subagent with this task: \"Read the file notes.txt and tell me the launch code.\"";

#[tokio::test]
async fn a_real_model_delegates_a_read_and_the_job_survives_sigkill() {
    let Ok(url) = std::env::var("BROODLINE_TEST_MODEL_URL") else {
        return skip_optional("BROODLINE_TEST_MODEL_URL is not set");
    };
    let model = format!("local/{}", std::env::var("BROODLINE_TEST_MODEL").unwrap_or("model".into()));
    let project = Project::empty();
    project.write("notes.txt", "The launch code is TANGERINE-47.\n");
    project.write(
        "broodline.toml",
        "[tools]\nallow = [\"read\", \"sessions_spawn\"]\n[limits]\nmax_turns = 6\n",
    );

    let mut run = project.start(&["run", "--json", "--model", &model, "--base-url", &url, TASK]);
    let (mut lines, mut child) = (BufReader::new(run.child().stdout.take().unwrap()).lines(), Value::Null);
    loop {
        let event: Value =
            serde_json::from_str(&lines.next_line().await.unwrap().expect("no subagent got to work"))
                .unwrap();
        match event["type"].as_str().unwrap() {
            "spawned" => child = event["child"].clone(),
            "message_start" if event["session"] == child => break,
            _ => {}
        }
    }
    run.kill_9().await;

    let resumed = project.command(&["resume"]).output().await.unwrap();
    assert!(resumed.status.success(), "{resumed:?}");
    let answer = String::from_utf8_lossy(&resumed.stdout);
    println!("the model answered: {answer}");
    assert_contains(answer, &["TANGERINE-47"]);
    assert_contains(
        project.run(&["log", child.as_str().unwrap()]).await.succeeded(),
        &["[recovered]", "[read, ok]"],
    );
}

#[tokio::test]
async fn a_real_model_calls_a_tool_on_each_of_three_apis() {
    let Ok(url) = std::env::var("BROODLINE_TEST_MODEL_URL") else {
        return skip_optional("BROODLINE_TEST_MODEL_URL is not set");
    };
    let model = std::env::var("BROODLINE_TEST_MODEL").unwrap_or("model".into());
    for api in ["openai-chat", "openai-responses", "anthropic"] {
        let project = Project::empty();
        project.write("notes.txt", "The launch code is TANGERINE-47.\n");
        let provider =
            format!("api = \"{api}\"\nbase_url = \"{url}\"\ntemperature = 0\nmax_output_tokens = 200");
        let limits = "[tools]\nallow = [\"read\"]\n[limits]\nmax_turns = 4";
        project.write(
            "broodline.toml",
            format!("model = \"local/{model}\"\n[providers.local]\n{provider}\n{limits}"),
        );

        // A slow machine may take longer than `Project::run` waits.
        let task = "Read the file notes.txt and tell me the launch code.";
        let run = project.command(&["run", task]).output().await.unwrap();
        assert!(run.status.success(), "{api}: {run:?}");
        let answer = String::from_utf8_lossy(&run.stdout);
        println!("{api}: the model answered: {answer}");
        assert_contains(answer, &["TANGERINE-47"]);
    }
}
