//! Other people's clients, each driven by a script in `tests/clients`.

use super::bridge::SECRET;
use super::{Fixture, fixture};
use crate::support::project::Running;
use crate::support::served::TOKEN;
use crate::support::skip;

async fn passes(script: &str) {
    let Ok(python) = std::env::var("BROODLINE_TEST_PYTHON") else {
        return skip("set BROODLINE_TEST_PYTHON to a Python with tests/clients/requirements.txt");
    };
    let Fixture { served, project, .. } = &fixture(crate::command::PRICED).await;
    let mut command = project.program(&python);
    command.arg(format!("{}/tests/clients/{script}", env!("CARGO_MANIFEST_DIR")));
    command.envs([
        ("URL", &*served.url),
        ("TOKEN", TOKEN),
        ("SECRET", SECRET),
        ("BROODLINE", env!("CARGO_BIN_EXE_broodline")),
    ]);
    assert_eq!(Running::from(&mut command).finish().await.succeeded(), "passed");
}

#[tokio::test]
async fn the_openai_package_chats_with_an_agent() {
    passes("chat.py").await;
}

#[tokio::test]
async fn the_mcp_package_spawns_and_waits() {
    passes("subagents.py").await;
}

#[tokio::test]
async fn the_openapi_document_the_metrics_and_the_signatures_pass_their_own_checkers() {
    passes("formats.py").await;
}
