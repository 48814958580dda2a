//! What the config and the options of `run` do to a request.

use broodline::providers::{Api, KNOWN};
use serde_json::json;

use crate::support::assert_contains;
use crate::support::model_server::oauth::{endpoint, rotating};
use crate::support::model_server::strict::{Mock, MockAction, MockReply, Wire};
use crate::support::project::{KEY, Project, Running};

pub(super) const KEYED: &str = "keys = \"${TEST_KEY}\"\n";

pub(super) fn project(config: &[&str]) -> Project {
    let project = Project::empty();
    project.write("broodline.toml", config.concat());
    project
}

#[tokio::test]
async fn a_run_goes_on_with_its_fallbacks_in_order_and_repeats_no_tool() {
    let first = Mock::start(Wire::Anthropic, |asked| match asked.number {
        0 => MockReply::call("write", json!({"path": "a.txt", "content": "once"})).thinking("Hm.").into(),
        _ => MockAction::Refuse(503, "", "Not now"),
    })
    .await;
    let second = Mock::start(Wire::Gemini, |asked| match asked.model.as_str() {
        "gone" => MockAction::Refuse(404, "", "Nothing here"),
        model => MockReply::text(&format!("{model} saw {}", asked.results.len())).into(),
    })
    .await;
    let top = "model = \"a/m\"\nfallbacks = [\"nowhere/m\", \"b/gone\", \"spare\", \"b/last\"]\n[aliases]\nspare = \"b/next\"\n";
    let project = project(&[top, &first.table("a"), KEYED, &second.table("b"), KEYED]);
    let run = project.run(&["run", "task"]).await;
    assert_eq!((run.succeeded(), project.read("a.txt").as_str()), ("next saw 1", "once"));
    assert_contains(&run.stderr, &["cannot fall back to `nowhere/m`"]);
    assert_eq!(second.requests().iter().map(|asked| &asked.model).collect::<Vec<_>>(), ["gone", "next"]);
}

#[tokio::test]
async fn an_alias_may_name_another_and_the_true_name_is_stored() {
    let mock = Mock::start(Wire::Anthropic, |asked| MockReply::text(&asked.model)).await;
    let aliases =
        "[aliases]\nbest = \"opus\"\nopus = \"Claude-Opus-4.6\"\nround = \"about\"\nabout = \"round\"\n";
    let project = project(&[aliases, &mock.table("Anthropic"), KEYED]);
    assert_eq!(project.run(&["run", "--model", "BEST", "task"]).await.succeeded(), "claude-opus-4-6");
    assert_eq!(project.rows().await[0]["model"], "anthropic/claude-opus-4-6");
    for name in ["round", "unheard"] {
        project.run(&["run", "--model", name, "task"]).await.failed(2, &["PROVIDER/MODEL", "best"]);
    }
}

#[tokio::test]
async fn the_tables_of_a_provider_and_of_a_model_shape_the_request() {
    let mock = Mock::start(Wire::Chat, |_| MockReply::text("done")).await;
    let tables = r#"
        temperature = 0.5
        max_output_tokens = 900
        headers = { X-Team = "blue ${TEST_KEY}" }
        params = { top_p = 0.75, reasoning = { exclude = true } }
        [models."P/big"]
        max_output_tokens = 300
        params = { reasoning = { effort = "low" } }
    "#;
    let project = project(&[&mock.table("p"), KEYED, tables]);
    project.run(&["run", "--model", "p/big", "task"]).await.succeeded();
    let asked = mock.last();
    assert_eq!(
        ["max_tokens", "temperature", "top_p", "reasoning"].map(|field| asked.body[field].clone()),
        [json!(300), json!(0.5), json!(0.75), json!({"exclude": true, "effort": "low"})]
    );
    assert_eq!(asked.headers["x-team"], format!("blue {KEY}"));
    project.run(&["run", "--model", "p/small", "task"]).await.succeeded();
    assert_eq!((mock.last().cap, &mock.last().body["reasoning"]), (Some(900), &json!({"exclude": true})));
}

#[tokio::test]
async fn keys_may_be_tables_and_the_preferred_one_goes_first() {
    let mock = Mock::start(Wire::Chat, |asked| match asked.key.as_str() {
        "printed-token" => MockReply::text("done").into(),
        _ => MockAction::Refuse(401, "", "No"),
    })
    .await;
    let keys = r#"keys = ["${TEST_KEY}", { command = "cat token" }, { name = "team", key = "sk-team-key" }]"#;
    let project = project(&["model = \"p/m\"\nprefer_key = \"team\"\n", &mock.table("p"), keys]);
    project.write("token", "printed-token\n");
    project.run(&["run", "task"]).await.succeeded();
    let keys: Vec<_> = mock.requests().into_iter().map(|asked| asked.key).collect();
    assert_eq!(keys, ["sk-team-key", KEY, "printed-token"]);
}

#[tokio::test]
async fn a_refresh_token_in_a_file_lasts_from_run_to_run_and_no_token_is_stored() {
    let (url, forms) = endpoint(rotating).await;
    let mock = Mock::start(Wire::Chat, |asked| MockReply::text(&format!("I was sent {}", asked.key))).await;
    let keys =
        format!("keys = [{{ token_url = \"{url}\", refresh_token_file = \"token\", client_id = \"app\" }}]");
    let project = project(&["model = \"p/m\"\n", &mock.table("p"), &keys]);
    project.write("token", "refresh-0\n");
    for run in 1..=2 {
        assert_eq!(project.run(&["run", "task"]).await.succeeded(), "I was sent [redacted]");
        assert_eq!(
            [mock.last().key, project.read("token")],
            [format!("access-{run}"), format!("refresh-{run}\n")]
        );
    }
    assert_eq!(forms.lock()[1], "grant_type=refresh_token&refresh_token=refresh-1&client_id=app");
    for file in std::fs::read_dir(project.state("")).unwrap() {
        let stored = std::fs::read(file.unwrap().path()).unwrap_or_default();
        let stored = String::from_utf8_lossy(&stored);
        assert!(!stored.contains("access-") && !stored.contains("refresh-"));
    }
}

#[tokio::test]
async fn each_known_provider_needs_no_config_but_its_key_variable() {
    let project = Project::empty();
    for known in KNOWN {
        // At another address, `openai` is taken for a compatible server.
        let wire = match known.api {
            Api::Anthropic => Wire::Anthropic,
            Api::Gemini => Wire::Gemini,
            _ => Wire::Chat,
        };
        let Some(variable) = known.key_variable else { continue };
        let mock = Mock::start(wire, |_| MockReply::text("done")).await;
        let model = format!("{}/m", known.name);
        let mut run = project.command(&["run", "--model", &model, "--base-url", &mock.url, "task"]);
        assert_eq!(Running::from(run.env(variable, KEY)).finish().await.succeeded(), "done");
        assert_eq!(mock.last().key, KEY, "{model}");
    }
}

#[tokio::test]
async fn gemini_takes_googles_general_key_if_it_has_none_of_its_own() {
    let mock = Mock::start(Wire::Gemini, |_| MockReply::text("done")).await;
    for (own, sent) in [("", "general-key"), (KEY, KEY)] {
        let project = Project::empty();
        let mut run = project.command(&["run", "--model", "gemini/m", "--base-url", &mock.url, "task"]);
        Running::from(run.env("GEMINI_API_KEY", own).env("GOOGLE_API_KEY", "general-key"))
            .finish()
            .await
            .succeeded();
        assert_eq!(mock.last().key, sent);
    }
}

#[tokio::test]
async fn the_manual_lists_each_known_provider_and_its_examples_make_a_valid_config() {
    let page = include_str!("../../../docs/providers.md");
    for known in KNOWN {
        let variable = known.key_variable.map_or("None".into(), |name| format!("`{name}`"));
        let api = json!(known.api).to_string().replace('"', "`");
        assert_contains(page, &[&format!("| `{}` | {api} | {variable} |", known.name)]);
    }
    let examples: Vec<_> = page.split("```").filter_map(|block| block.strip_prefix("toml")).collect();
    assert!(!examples.is_empty());
    // An unknown provider is refused only after the config has been read, and calls nobody.
    project(&examples).run(&["run", "--model", "nobody/m", "task"]).await.failed(2, &["is named `nobody`"]);
}

#[tokio::test]
async fn a_wrong_table_is_refused_without_quoting_a_secret() {
    let mock = Mock::start(Wire::Chat, |_| MockReply::text("done")).await;
    let cases = [
        ("keys = [{ key = \"hunter2\", command = \"x\" }]", "a key has `key`, or `command`"),
        ("keys = [{ kye = \"hunter2\" }]", "did you mean `key`"),
        ("keys = [{ comand = \"hunter2\" }]", "did you mean `command`"),
        ("keys = [{ key = [\"hunter2\"] }]", "expected a list of keys"),
        ("keys = [{ key = \"hunter2\", client_id = \"app\" }]", "`client_id`"),
        ("keys = [{ token_url = \"x\", refresh_token = \"y\", client_secret = \"hunter2\" }]", "`client_id`"),
        ("keys = [{ token_url = \"nowhere\", refresh_token = \"hunter2\" }]", "token_url must look like"),
        ("keys = [\"${UNSET}\"]", "UNSET"),
        ("keys = [\" \"]", "is empty"),
        ("headers = \"hunter2\"", "expected a table"),
        ("headers = { \"a b\" = \"hunter2\" }", "`a b`"),
        ("[models.\"p/m\"]\ntemprature = 1", "did you mean `temperature`"),
        ("[models.\"p/m\"]\nprice = { input = -1, output = 1 }", "from 0 up"),
    ];
    for (line, words) in cases {
        let run = project(&["model = \"p/m\"\n", &mock.table("p"), line]).run(&["run", "task"]).await;
        run.failed(2, &[words]);
        assert!(!run.stderr.contains("hunter2"), "{}", run.stderr);
    }
    assert_eq!(mock.requests().len(), 0);
}

#[tokio::test]
async fn images_from_the_command_line_and_from_read_reach_every_api() {
    for wire in Wire::ALL {
        let mock = Mock::start(wire, |asked| match asked.number {
            0 => MockReply::call("read", json!({"path": "b.gif"})),
            _ => MockReply::text("done"),
        })
        .await;
        let project = project(&["model = \"p/m\"\n", &mock.table("p"), KEYED]);
        project.write("a.png", b"\x89PNG");
        project.write("b.gif", "GIF89a");
        project.run(&["run", "--image", "a.png", "task"]).await.succeeded();
        assert_eq!(mock.last().images, ["data:image/png;base64,iVBORw==", "data:image/gif;base64,R0lGODlh"]);
        assert_eq!(mock.last().is_by_socket(), wire == Wire::Socket);
    }
}

#[tokio::test]
async fn a_file_that_is_no_image_is_refused_before_any_request() {
    let mock = Mock::start(Wire::Chat, |_| MockReply::text("done")).await;
    let project = project(&["model = \"p/m\"\n", &mock.table("p"), KEYED]);
    project.write("text.png", "words");
    project.write("huge.png", [&b"\x89PNG"[..], &vec![0; 5 << 20]].concat());
    for (file, words) in
        [("text.png", "must be PNG"), ("huge.png", "over the limit"), ("none.png", "cannot use")]
    {
        project.run(&["run", "--image", file, "task"]).await.failed(2, &[file, words]);
    }
    assert_eq!(mock.requests().len(), 0);
}

#[tokio::test]
async fn the_level_of_thinking_on_the_command_line_outranks_the_configs() {
    let mock = Mock::start(Wire::Responses, |asked| {
        MockReply::text(asked.body["reasoning"]["effort"].as_str().unwrap()).thinking("Hm.")
    })
    .await;
    let project = project(&["model = \"p/gpt-5.2\"\nthinking = \"Low\"\n", &mock.table("p"), KEYED]);
    assert_eq!(project.run(&["run", "task"]).await.succeeded(), "low");
    let events = project.run(&["run", "--json", "--thinking", "XHigh", "task"]).await.events();
    let reply = events.iter().find(|event| event["type"] == "message_end").unwrap();
    assert_eq!([&reply["text"], &reply["thinking"]], ["xhigh", "Hm."]);
    project.run(&["run", "--thinking", "lots", "task"]).await.failed(2, &["lots", "medium"]);
}

#[tokio::test]
async fn a_run_says_at_once_that_ollamas_compatible_api_has_truncated_its_prompt() {
    let mock = Mock::start(Wire::Chat, |_| MockReply::text("done")).await;
    mock.need_no_key();
    let project = Project::empty();
    project.write("broodline.toml", [mock.table("ollama"), mock.table("other")].concat());
    for (model, is_warned) in [("ollama/m", true), ("other/m", false)] {
        let run = project.run(&["run", "--model", model, &"word ".repeat(5_000)]).await;
        assert_eq!((run.succeeded(), run.stderr.contains("read only 100 of about")), ("done", is_warned));
    }
}
