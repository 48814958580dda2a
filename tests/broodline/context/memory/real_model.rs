//! all-MiniLM-L6-v2, which is fetched into the build folder once.

use std::path::Path;

use broodline::context::memory::{Embedder, MiniLm};
use tokio::sync::Mutex;

use super::{files, notes, project, search};
use crate::support::project::Project;
use crate::support::{assert_contains, skip_optional};

async fn model() -> Option<MiniLm> {
    static ONE_DOWNLOAD: Mutex<()> = Mutex::const_new(());
    let _alone = ONE_DOWNLOAD.lock().await;
    let model = MiniLm::new(Path::new(env!("CARGO_TARGET_TMPDIR")).join("mini-lm")).fetch_from(MiniLm::HUB);
    match model.embed(&["test".into()]).await {
        Ok(_) => Some(model),
        Err(error) => {
            assert_contains(&error, &["could not be fetched"]);
            assert!(!error.to_string().contains("not the published file"), "{error}");
            skip_optional(&error.to_string());
            None
        }
    }
}

#[tokio::test]
async fn the_model_finds_a_paraphrase_that_keywords_miss() {
    let Some(model) = model().await else { return };
    let project = project(&[
        ("memory/car.md", "The car would not start this morning, so the garage replaced its battery."),
        ("memory/invoices.md", "Invoices are sent on the first Monday of each month."),
        ("memory/database.md", "The staging database runs PostgreSQL 16 and is backed up nightly."),
        ("memory/diet.md", "The user is allergic to peanuts and shellfish."),
    ]);
    let (keywords, hybrid) = (notes(&project), notes(&project).embedder(model));
    let paraphrases = [
        ("automobile trouble", "memory/car.md"),
        ("when do we bill customers?", "memory/invoices.md"),
        ("foods to avoid", "memory/diet.md"),
    ];
    for (query, file) in paraphrases {
        assert_eq!(search(&keywords, &project, query).await.hits, []);
        assert_eq!(files(&search(&hybrid, &project, query).await), [file]);
    }
    assert_eq!(search(&hybrid, &project, "history of medieval poetry").await.to_string(), "No notes match.");
}

/// Every 64th number of what onnxruntime gives with Xenova/all-MiniLM-L6-v2.
#[tokio::test]
async fn its_vectors_are_those_of_another_runtime() {
    let Some(model) = model().await else { return };
    let references = [
        (
            "The quick brown fox jumps over the lazy dog.",
            [0.04393, 0.02733, 0.0731, 0.15093, 0.00182, -0.04439],
        ),
        ("Café déjà vu: 数据库 costs $4.50!", [0.0148, 0.02294, -0.04286, -0.0252, -0.01463, -0.04053]),
    ];
    for (text, reference) in references {
        let vector = model.embed(&[text.into()]).await.unwrap().remove(0);
        let sample: Vec<_> = vector.iter().step_by(64).collect();
        assert_eq!(vector.len(), 384);
        assert!(
            sample.iter().zip(reference).all(|(ours, theirs)| (*ours - theirs).abs() < 2e-5),
            "{sample:?}"
        );
    }
}

#[tokio::test]
async fn text_past_the_models_window_counts() {
    let Some(model) = model().await else { return };
    let window = "1, 2; ".repeat(66);
    let longer = window.clone() + &"The user is allergic to peanuts and shellfish. ".repeat(10);
    let vectors = model.embed(&["food allergy".into(), window, longer]).await.unwrap();
    let cosine = |text: usize| vectors[0].iter().zip(&vectors[text]).map(|(a, b)| a * b).sum::<f32>();
    // The second figure is onnxruntime's, over the same two parts.
    assert!(cosine(1) < 0.1 && (cosine(2) - 0.2269).abs() < 1e-3, "{} {}", cosine(1), cosine(2));
}

#[tokio::test]
async fn a_missing_or_wrong_file_is_named_and_never_kept() {
    let project = Project::empty();
    let fail = async |model: MiniLm| model.embed(&["test".into()]).await.unwrap_err();
    let model = || MiniLm::new(project.path("model"));
    assert_contains(fail(model()).await, &["model/tokenizer.json cannot be loaded", "No such file"]);

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let hub = format!("http://{}", listener.local_addr().unwrap());
    let app = axum::Router::new().route("/portal/{*rest}", axum::routing::get(async || "Please sign in"));
    tokio::spawn(async { axum::serve(listener, app).await });
    assert_contains(fail(model().fetch_from(&hub)).await, &["tokenizer.json", "404"]);
    assert_contains(fail(model().fetch_from(hub + "/portal/")).await, &["not the published file"]);
    assert!(!project.path("model").exists());
}
