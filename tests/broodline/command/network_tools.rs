//! The tools that reach other servers, as the config sets them up.

use axum::Router;
use axum::routing::{get, post};
use serde_json::{Value, json};

use crate::support::assert_contains;
use crate::support::model_server::{Answer, ModelServer};
use crate::support::project::Project;

/// To it, a cat and a feline are one thing, and all else is another.
async fn embed(body: String) -> String {
    let texts = serde_json::from_str::<Value>(&body).unwrap()["input"].as_array().unwrap().clone();
    let vector = |text: &Value| {
        if ["cat", "feline"].iter().any(|word| text.to_string().contains(word)) { [1, 0] } else { [0, 1] }
    };
    let data: Vec<_> = texts
        .iter()
        .enumerate()
        .map(|(index, text)| json!({"index": index, "embedding": vector(text)}))
        .collect();
    json!({"data": data}).to_string()
}

#[tokio::test]
async fn the_web_pictures_and_embeddings_are_reached_as_the_config_says() {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let routes = Router::new()
        .route("/page", get("a page"))
        .route("/images/generations", post(r#"{"data": [{"b64_json": "R0lGODlh"}]}"#))
        .route("/embeddings", post(embed));
    tokio::spawn(async { axum::serve(listener, routes).await });
    let server = ModelServer::start(move |seen| match (seen.task(), seen.replies()) {
        ("fetch", 0) => Answer::calls(&[("web_fetch", json!({"url": format!("http://{address}/page")}))]),
        ("draw", 0) => {
            Answer::calls(&[("image_generate", json!({"prompt": "a cat", "filename": "cat.gif"}))])
        }
        ("look", 0) => {
            Answer::calls(&[("image", json!({"image": "cat.gif", "prompt": "seen by the viewer"}))])
        }
        ("search", 0) => Answer::calls(&[("memory_search", json!({"query": "feline"}))]),
        _ => Answer::text(seen.last()),
    })
    .await;
    assert_contains(Project::new(&server, "").run(&["run", "fetch"]).await.succeeded(), &["[web] allow"]);

    let config = format!(
        "[providers.other]\nbase_url = \"http://{address}\"\n[web]\nallow = [\"{address}\"]\n[memory]\nembeddings = \"other/e\"\n\
         [images]\ngenerator = \"other/g\"\nviewer = \"local/eyes\""
    );
    let project = Project::new(&server, &config);
    project.write("memory/pets.md", "We have a cat.");
    for (task, result) in [("fetch", "a page"), ("draw", "Wrote cat.gif"), ("search", "memory/pets.md")] {
        assert_contains(project.run(&["run", task]).await.succeeded(), &[result]);
    }
    project.run(&["run", "look"]).await.succeeded();
    assert!(
        server
            .requests()
            .iter()
            .any(|seen| seen.messages()[0].to_string().contains("data:image/gif;base64,R0lGODlh"))
    );
}
