//! `doctor --live`, on loopback and on whichever hosted providers have a key.

use broodline::app::{App, LiveCheck, Options};
use broodline::providers::Known;
use serde_json::json;

use super::model_config::{KEYED, project};
use crate::support::model_server::Answer;
use crate::support::model_server::strict::{Mock, MockAction, MockReply, MockRequest, Wire};
use crate::support::project::{KEY, Project};
use crate::support::{assert_contains, skip_optional};

/// A cheap model that can call tools, for each provider's key.
const HOSTED: [(&str, &str); 12] = [
    ("ANTHROPIC_API_KEY", "anthropic/claude-haiku-5-5"),
    ("CEREBRAS_API_KEY", "cerebras/gpt-oss-120b"),
    ("DASHSCOPE_API_KEY", "qwen/qwen-flash"),
    ("DEEPSEEK_API_KEY", "deepseek/deepseek-flash"),
    ("GEMINI_API_KEY", "gemini/gemini-3.8-flash"),
    ("GROQ_API_KEY", "groq/openai/gpt-oss-20b"),
    ("MINIMAX_API_KEY", "minimax/MiniMax-M3"),
    ("MOONSHOT_API_KEY", "moonshot/kimi-k2.6"),
    ("OPENAI_API_KEY", "openai/gpt-6-luna"),
    ("OPENROUTER_API_KEY", "openrouter/anthropic/claude-haiku-5.5"),
    ("XAI_API_KEY", "xai/grok-4.3"),
    ("ZAI_API_KEY", "zai/glm-5.3-flash"),
];

fn uses_the_tool(asked: &MockRequest) -> MockReply {
    match asked.results.last() {
        None => MockReply::call("look_up", json!({"key": "password"})),
        Some(result) => MockReply::text(result),
    }
}

/// Checks these models, and requires that each works and has a cost.
async fn assert_all_work(models: &[&str], tables: &str) {
    let project = Project::empty();
    project.write("broodline.toml", format!("fallbacks = {models:?}\n{tables}"));
    let options = Options::default().config(project.path("broodline.toml")).state(project.path("state"));
    let app: App = options.open().await.unwrap();
    let checks = app.check_models(&app.load_config().unwrap()).await;
    let works =
        |check: &LiveCheck| check.problem.is_none() && check.cost.is_some_and(|cost| f64::from(cost) > 0.0);
    assert!(checks.len() == models.len() && checks.iter().all(works), "{checks:#?}");
}

#[tokio::test]
async fn each_hosted_provider_whose_key_is_set_makes_a_tool_call() {
    // A key alone is no consent to spend money.
    if std::env::var_os("BROODLINE_TEST_HOSTED").is_none() {
        return skip_optional("BROODLINE_TEST_HOSTED is not set");
    }
    let with_keys =
        HOSTED.iter().filter(|(variable, _)| std::env::var(variable).is_ok_and(|key| !key.is_empty()));
    let models: Vec<_> = with_keys.map(|(_, model)| *model).collect();
    if models.is_empty() {
        return skip_optional("no hosted provider's key is set");
    }
    assert_all_work(&models, "").await;
}

#[tokio::test]
async fn the_check_of_the_hosted_providers_passes_on_loopback() {
    let models = HOSTED.map(|(_, model)| model);
    let (mut mocks, mut tables) = (Vec::new(), String::new());
    for model in models {
        let known = Known::find(model.split('/').next().unwrap()).unwrap();
        let wire = Wire::ALL.into_iter().find(|wire| wire.api() == known.api).unwrap();
        let mock = Mock::start(wire, uses_the_tool).await;
        tables += &(mock.table(known.name) + "keys = [\"sk-mock-key\"]\n");
        mocks.push(mock);
    }
    assert_all_work(&models, &tables).await;
}

#[tokio::test]
async fn doctor_live_makes_one_tool_call_on_every_api_says_what_it_cost_and_stores_nothing() {
    for wire in Wire::ALL {
        let mock = Mock::start(wire, uses_the_tool).await;
        let name = format!("p/{}", wire.model());
        let top = format!("model = \"best\"\ncurrency = \"USD\"\n[aliases]\nbest = \"{name}\"\n");
        let price = "[models.best]\nprice = { input = 0, output = 1000 }\n";
        let project = project(&[&top, price, &mock.table("p"), KEYED]);
        let expected = format!("ok      {name} called a tool and read its result: 260 tokens, cost $0.0600");
        assert_contains(project.run(&["doctor", "--live"]).await.succeeded(), &[&expected]);
        assert_eq!((mock.requests().len(), mock.last().tools), (2, vec!["look_up".to_owned()]));
        assert!(!project.has_state());
    }
}

#[tokio::test]
async fn doctor_live_names_each_model_that_fails_and_shows_no_key() {
    let mock = Mock::start(Wire::Chat, |asked| match asked.model.as_str() {
        "big" => uses_the_tool(asked).into(),
        "chatty" => MockReply::text("I cannot do that.").into(),
        _ => MockAction::Raw(Answer::error(404, &format!("There is no such model for {KEY}"))),
    })
    .await;
    let top = "model = \"p/big\"\nfallbacks = [\"p/chatty\", \"p/gone\"]\n";
    let pictures = "[images]\ngenerator = \"p/painter\"\n[models.\"p/painter\"]\n";
    let doctor = project(&[top, pictures, &mock.table("p"), KEYED]).run(&["doctor", "--live"]).await;
    assert_contains(
        &doctor.stdout,
        &["p/big called a tool", "cost unknown", "problem p/chatty: it answered without", "no such model"],
    );
    assert_contains(&doctor.stderr, &["2 problem(s)"]);
    assert!(!doctor.stdout.contains(KEY) && mock.requests().iter().all(|asked| asked.model != "painter"));
}
