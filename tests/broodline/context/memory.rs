//! Searching and reading a workspace's notes.

mod indexing;
#[cfg(feature = "local-embeddings")]
mod real_model;
mod tools;

use std::sync::Arc;

use broodline::context::memory::{Embedder, Error, Found, KeywordOnly, Notes, Search};
use broodline::{BoxError, async_trait};
use parking_lot::Mutex;

use crate::support::project::Project;
use crate::support::{Gate, assert_contains};

const TOPICS: [&[&str]; 3] = [&["car", "automobile"], &["invoice", "bill"], &["cat", "kitten"]];

/// An embedder with one dimension for each topic, and one for text without a topic. It records its inputs.
#[derive(Clone, Default)]
struct Topics {
    name: &'static str,
    extra_dimensions: usize,
    asked: Arc<Mutex<Vec<String>>>,
    /// A call that begins when this many texts have been asked opens the gate, and never ends.
    stalls: Option<(usize, Gate)>,
}

#[async_trait]
impl Embedder for Topics {
    fn name(&self) -> &str {
        self.name
    }

    async fn embed(&self, texts: &[String]) -> Result<Vec<Vec<f32>>, BoxError> {
        if let Some((_, stalled)) =
            self.stalls.as_ref().filter(|(after, _)| self.asked.lock().len() >= *after)
        {
            stalled.open();
            std::future::pending::<()>().await;
        }
        self.asked.lock().extend_from_slice(texts);
        let embed = |text: &String| {
            let has = |topic: &[&str]| text.split_whitespace().any(|word| topic.contains(&word));
            let mut vector = TOPICS.map(has).to_vec();
            vector.push(!vector.contains(&true));
            vector.resize(4 + self.extra_dimensions, false);
            vector.into_iter().map(f32::from).collect()
        };
        Ok(texts.iter().map(embed).collect())
    }
}

impl Topics {
    /// Returns the texts that were embedded since the last call, except the query.
    fn take_passages(&self, query: &str) -> Vec<String> {
        self.asked.lock().drain(..).filter(|text| text != query).collect()
    }
}

/// An embedder that returns this result for every batch.
struct Broken(Result<Vec<Vec<f32>>, &'static str>);

#[async_trait]
impl Embedder for Broken {
    fn name(&self) -> &str {
        "broken"
    }

    async fn embed(&self, _: &[String]) -> Result<Vec<Vec<f32>>, BoxError> {
        Ok(self.0.clone()?)
    }
}

fn project(files: &[(&str, &str)]) -> Project {
    let project = Project::empty();
    std::fs::create_dir(project.path("work")).unwrap();
    files.iter().for_each(|(name, text)| project.write(&format!("work/{name}"), text));
    project
}

fn notes(project: &Project) -> Notes {
    Notes::new(project.path("work"), project.path("index"))
}

async fn search(notes: &Notes, project: &Project, query: &str) -> Found {
    notes.search(&project.path("work"), query, Search::default()).await.unwrap()
}

fn files(found: &Found) -> Vec<&str> {
    found.hits.iter().map(|hit| hit.file.as_str()).collect()
}

fn spans(found: &Found) -> Vec<(usize, usize)> {
    found.hits.iter().map(|hit| (hit.first_line, hit.last_line)).collect()
}

/// Each line is 20 tokens long, so a chunk has 20 lines and shares 4 with the next.
fn lines(numbers: std::ops::RangeInclusive<usize>) -> String {
    numbers.map(|number| format!("{:.<79}\n", format!("entry n{number} "))).collect()
}

#[tokio::test]
async fn only_memory_files_are_searched_in_any_letter_case() {
    let wanted = ["Memory.MD", "memory/a.md", "memory/deep/er/B.Md"];
    let project = project(&[]);
    for name in wanted.iter().chain(&["README.md", "memory/c.txt", "docs/MEMORY.md", "docs/memory/d.md"]) {
        project.write(&format!("work/{name}"), format!("walrus in {name}"));
    }
    let found = search(&notes(&project), &project, "Walruses walrus").await;
    let mut names = files(&found);
    names.sort_unstable();
    assert_eq!((names, &found.keyword_only), (wanted.to_vec(), &Some(KeywordOnly::NoEmbedder)));
}

#[tokio::test]
async fn a_hit_has_its_lines_and_chunks_overlap_by_a_fifth() {
    let project = project(&[("MEMORY.md", &format!("\u{feff}{}", lines(1..=60).replace('\n', "\r\n")))]);
    let notes = notes(&project);
    let found = search(&notes, &project, "n1").await;
    assert_eq!((spans(&found), found.hits[0].text.as_str()), (vec![(1, 20)], lines(1..=20).trim_end()));
    assert_eq!(spans(&search(&notes, &project, "n18").await), [(1, 20), (17, 36)]);
    assert_eq!(spans(&search(&notes, &project, "n60").await), [(49, 60)]);
}

#[tokio::test]
async fn a_very_long_line_is_split_and_loses_no_word() {
    let words: Vec<_> = (0..900).map(|number| format!("w{number}")).collect();
    let note = format!("\n\n{}\n{}终点\n{}\nlast", words.join(" "), "很长".repeat(700), " ".repeat(5_000));
    let (project, topics) = (project(&[("MEMORY.md", &note)]), Topics::default());
    let notes = notes(&project);
    search(&notes.clone().embedder(topics.clone()), &project, "w0").await;
    let passages = topics.take_passages("w0");
    assert!(passages.iter().all(|text| (1..=1_600).contains(&text.len())));
    assert!(
        words.iter().all(|word| passages.iter().any(|text| text.split_whitespace().any(|it| it == word)))
    );
    for (query, span) in [("w400", (3, 3)), ("终点", (4, 4)), ("last", (6, 6))] {
        assert_eq!(spans(&search(&notes, &project, query).await)[0], span, "{query}");
    }
}

#[tokio::test]
async fn meaning_counts_seven_tenths_and_words_three() {
    let project = project(&[
        ("memory/both.md", "the automobile stalled"),
        ("memory/meaning.md", "the car stalled"),
        ("memory/neither.md", "the invoice is late"),
    ]);
    let by_words = search(&notes(&project), &project, "automobile").await;
    let found = search(&notes(&project).embedder(Topics::default()), &project, "automobile").await;
    assert_eq!(files(&by_words), ["memory/both.md"]);
    assert_eq!((files(&found), &found.keyword_only), (vec!["memory/both.md", "memory/meaning.md"], &None));
    assert!((found.hits[0].score - (0.7 + 0.3 * by_words.hits[0].score)).abs() < 1e-3, "{found}");
    assert!((found.hits[1].score - 0.7).abs() < 1e-3, "{found}");
}

#[tokio::test]
async fn a_rare_keyword_is_found_among_better_matches_and_in_a_wordy_query() {
    let project = project(&[("MEMORY.md", "invoice ZX4471 is disputed")]);
    (0..20)
        .for_each(|day| project.write(&format!("work/memory/{day}.md"), format!("car repair on day {day}")));
    let query = "remind me what happened regarding car repair number zx4471 yesterday evening";
    let found = search(&notes(&project).embedder(Topics::default()), &project, query).await;
    assert_eq!((found.hits.len(), found.omitted), (6, 15));
    assert_eq!((files(&found)[5], found.hits[5].score), ("MEMORY.md", 0.35));
    assert_eq!(files(&search(&notes(&project), &project, query).await), ["MEMORY.md"]);
}

#[tokio::test]
async fn the_minimum_score_keeps_out_weak_matches_however_few_the_notes() {
    let project = project(&[("MEMORY.md", "The user prefers tabs.")]);
    let notes = notes(&project);
    assert!(search(&notes, &project, "What does the user prefer?").await.hits[0].score > 0.8);
    assert_eq!(search(&notes, &project, "What is the weather?").await.hits, []);

    (0..9).for_each(|day| project.write(&format!("work/memory/{day}.md"), format!("user visit {day}")));
    assert_eq!(search(&notes, &project, "user").await.omitted, 4);
    assert_eq!(files(&search(&notes, &project, "user tabs").await), ["MEMORY.md"]);
    let all = Search::default().min_score(0.0).max_results(20);
    assert_eq!(notes.search(&project.path("work"), "user tabs", all).await.unwrap().hits.len(), 10);
}

#[tokio::test]
async fn text_without_spaces_is_searchable_and_so_are_other_spellings() {
    let project = project(&[
        ("memory/zh.md", "我们决定把数据库迁移到PostgreSQL上，家里的猫很好。"),
        ("memory/zh2.md", "据说数学很难，库存不足。"),
        ("memory/ja.md", "来週東京でサーバーを交換します。"),
        ("memory/ko.md", "회의는 서울에서 열립니다."),
        ("memory/th.md", "พรุ่งนี้ประชุมตอนเช้า"),
        ("memory/fr.md", "⚠️Re\u{301}sume\u{301} du ＡＰＩ"),
    ]);
    let notes = notes(&project);
    let cases: [(_, &[_]); 5] = [
        ("zh", &["迁移", "数据库", "猫", "数据库迁移到哪里了？", "postgresql"]),
        ("ja", &["東京", "サーバー", "ｻｰﾊﾞｰ"]),
        ("ko", &["서울", "회의가"]),
        ("th", &["ประชุม"]),
        ("fr", &["résumé", "RESUME", "api"]),
    ];
    for (language, queries) in cases {
        for query in queries {
            assert_eq!(
                files(&search(&notes, &project, query).await),
                [format!("memory/{language}.md")],
                "{query}"
            );
        }
    }
}

#[tokio::test]
async fn a_query_is_never_syntax() {
    let project = project(&[("MEMORY.md", "walrus seal"), ("memory/a.md", "walkway")]);
    let notes = notes(&project);
    for query in ["\"walrus", "walrus NOT seal", "NEAR(walrus", "text:walrus", "-walrus^", "x\0walrus'; --"] {
        assert_eq!(files(&search(&notes, &project, query).await), ["MEMORY.md"], "{query}");
    }
    for query in ["wal*", "*", "\"\"", "AND", "(", "🦭"] {
        assert_eq!(search(&notes, &project, query).await.hits, [], "{query}");
    }
}

#[tokio::test]
async fn a_failing_embedder_leaves_keyword_search_and_says_why() {
    let project = project(&[("MEMORY.md", "walrus"), ("memory/a.md", "seal")]);
    let failures = [
        (Err("out of credit"), "out of credit"),
        (Ok(vec![vec![1.0]]), "it gave 1 vectors for 2 texts"),
        (Ok(vec![vec![f32::NAN]]), "it gave a number that is not finite"),
        (Ok(vec![vec![]]), "it gave a vector of 0 numbers, and 1 to 8192 are allowed"),
    ];
    for (reply, why) in failures {
        let found = search(&notes(&project).embedder(Broken(reply)), &project, "walrus").await;
        assert_eq!(files(&found), ["MEMORY.md"]);
        assert_contains(&found, &[&format!("[Keyword search only: the embedding model failed: {why}.]")]);
    }
}

#[tokio::test]
async fn a_search_that_cannot_be_made_names_the_cause() {
    let project = project(&[("MEMORY.md", "walrus")]);
    let fail = async |workspace, query: &str| {
        notes(&project).search(&project.path(workspace), query, Search::default()).await.unwrap_err()
    };
    assert!(matches!(fail("work", " \n").await, Error::EmptyQuery));
    assert_contains(fail("work", &"a".repeat(4_001)).await, &["longer than 4000 characters"]);
    assert_contains(fail("gone", "walrus").await, &["gone cannot be searched", "No such file"]);
    assert_contains(fail("work/MEMORY.md", "walrus").await, &["Not a directory"]);
    project.write("index", "a file in the way");
    assert_contains(fail("work", "walrus").await, &["the memory index in", "cannot be used"]);
}

#[tokio::test]
async fn a_note_that_is_hidden_after_it_was_indexed_is_neither_found_nor_embedded() {
    let project = project(&[
        ("memory/open.md", "the car is red"),
        ("memory/private/plans.md", "the car is stolen"),
        ("memory/ignored.md", "the car is old"),
        (".gitignore", "ignored.md"),
    ]);
    assert_eq!(search(&notes(&project), &project, "car").await.hits.len(), 3);

    let embedder = Topics::default();
    let rules = broodline::tools::Workspace::new(".").hide_matching("private").unwrap();
    let found = search(&notes(&project).hidden_by(rules).embedder(embedder.clone()), &project, "car").await;
    let (mut found_files, mut embedded) = (files(&found), embedder.take_passages("car"));
    found_files.sort();
    embedded.sort();
    assert_eq!(found_files, ["memory/ignored.md", "memory/open.md"]);
    assert_eq!(embedded, ["the car is old", "the car is red"]);
    assert_eq!((found.omitted, found.skipped), (0, vec![]));
}
