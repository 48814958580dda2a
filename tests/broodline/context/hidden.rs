//! A file that is hidden from the file tools reaches no prompt, search result or embedder.

use std::os::unix::fs::symlink;

use serde_json::json;

use crate::support::assert_contains;
use crate::support::model_server::{Answer, ModelServer};
use crate::support::project::Project;

#[tokio::test]
async fn hidden_bootstrap_files_skills_and_notes_never_reach_the_model() {
    let server = ModelServer::start(|seen| match seen.replies() {
        0 => Answer::calls(&[
            ("memory_search", json!({"query": "walrus"})),
            ("memory_get", json!({"path": "memory/private.md"})),
            ("read", json!({"path": ".agents/skills/c/SKILL.md"})),
        ]),
        _ => Answer::text("done"),
    })
    .await;
    let config = r#"
        [agents.main]
        folder = "own"
        [memory]
        recall = true
        [sandbox]
        hide = ["memory/private.md", "USER.md", "own/SOUL.md", "skills/b", ".agents", "vault"]
    "#;
    let project = Project::new(&server, config);
    project.write("AGENTS.md", "Be exact.");
    project.write("skills/a/SKILL.md", "An open skill.");
    project.write("memory/open.md", "The walrus was fed.");
    for hidden in [
        "USER.md",
        "own/SOUL.md",
        "vault/tools.md",
        "keys.md",
        "memory/private.md",
        "skills/b/SKILL.md",
        ".agents/skills/c/SKILL.md",
    ] {
        project.write(hidden, format!("CLASSIFIED walrus in {hidden}"));
    }
    symlink("vault/tools.md", project.path("TOOLS.md")).unwrap();
    // This file is a secret by default, since it is also the `.env` file.
    symlink("keys.md", project.path(".env")).unwrap();
    symlink("keys.md", project.path("IDENTITY.md")).unwrap();

    project.run(&["run", "walrus"]).await.succeeded();
    let requests = server.requests();
    let sent = json!(requests.last().unwrap().messages()).to_string();
    assert!(!sent.contains("CLASSIFIED"), "{sent}");
    assert_contains(
        &sent,
        &["Be exact.", "An open skill.", "The walrus was fed.", "memory/private.md: this is hidden"],
    );
}
