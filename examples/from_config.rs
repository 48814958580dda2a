//! A task that runs as a `broodline.toml` describes, in a store that the `broodline` command can open too.
//!
//! So that it needs no key, the config's agent is another program, `tr`, in place of a model. With a line such as
//! `model = "openai/gpt-5.2"` in the config, the code would be the same.

use broodline::BoxError;
use broodline::app::App;

const CONFIG: &str = r#"
state = "state"
workspace = "."

[agents.main]
outside = { command = ["tr", "a-z", "A-Z"] }
"#;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let project = tempfile::tempdir()?;
    let config = project.path().join("broodline.toml");
    std::fs::write(&config, CONFIG)?;

    let app = App::open(config).await?;
    let instance = app.start().await?;
    let outcome = instance.spawn("main", "say it louder")?.await?.wait().await?;

    let answer = outcome.result.unwrap_or_default();
    println!("{answer}");
    assert!(answer.contains("SAY IT LOUDER"));
    instance.supervisor().shutdown().await?;

    // Looking at a store needs no config, and runs nothing.
    for root in app.open_read_only().await?.roots().await? {
        println!("{} is {}; see `{}`", root.spec.title(), root.status, app.command_line("tree"));
    }
    Ok(())
}
