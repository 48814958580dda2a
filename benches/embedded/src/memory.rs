//! A search of many notes, with its look for changed files, against a bare FTS5 query over the same chunks.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::time::{Duration, Instant, SystemTime};

use broodline::context::memory::{Embedder, Notes, Search};
use broodline::{BoxError, async_trait};
use rusqlite::Connection;
use serde_json::{Value, json};

use crate::gauges::{peak_mib, percentile_ms};

const CHUNKS_A_FILE: usize = 50;
/// With lines of 80 bytes, a chunk has 20, and begins 16 after the one before.
const LINE_BYTES: usize = 80;
const CHUNK_LINES: usize = 20;
const STRIDE: usize = 16;
const VOCABULARY: usize = 50_000;
const COMMONEST: &str = "the of and to a in is that for it was on with he as i be at by you this had not are \
    but from or have an they which were her all she there would their we him been has when who will no if so";
const QUERIES: usize = 200;
const QUERY_WORDS: usize = 8;

pub(crate) async fn measure(chunks: usize) -> Result<Value, BoxError> {
    let mut language = Language::new();
    let bare = write_notes(&mut language, chunks)?;
    let queries: Vec<Vec<_>> =
        (0..QUERIES).map(|_| (0..QUERY_WORDS).map(|_| language.word().to_owned()).collect()).collect();
    let mut figures = json!({});

    // The bare query is spared the commonest words, as ours is.
    let mut select = bare.prepare("SELECT text FROM chunks WHERE chunks MATCH ? ORDER BY rank LIMIT 6")?;
    let mut spans = Vec::new();
    for query in &queries {
        let telling =
            query.iter().map(String::as_str).filter(|word| !COMMONEST.split(' ').any(|it| it == *word));
        let (words, start) =
            (format!("\"{}\"", telling.collect::<Vec<_>>().join("\" OR \"")), Instant::now());
        select.query_map([words], |row| row.get::<_, String>(0))?.try_for_each(|text| text.map(drop))?;
        spans.push(start.elapsed());
    }
    figures["bare_fts5_ms"] = percentile_ms(&spans, 50).into();
    figures["bare_fts5_p95_ms"] = percentile_ms(&spans, 95).into();

    let queries: Vec<_> = queries.iter().map(|words| words.join(" ")).collect();
    for mode in ["keyword", "hybrid"] {
        let (notes, mut warm, mut appended, mut first) = (notes(mode), Vec::new(), Vec::new(), Vec::new());
        // The first mode pays for the words, and the second for the vectors.
        figures[format!("{mode}_build_s")] = time(&notes, &queries[0]).await?.as_secs_f64().into();
        for query in &queries {
            warm.push(time(&notes, query).await?);
        }
        for query in &queries[..9] {
            let mut child = tokio::process::Command::new(std::env::current_exe()?);
            let child: Value =
                serde_json::from_slice(&child.args(["memory-first", mode, query]).output().await?.stdout)?;
            first.push(Duration::from_secs_f64(child["seconds"].as_f64().ok_or("no seconds")?));
            figures[format!("{mode}_peak_mib")] = child["peak_mib"].clone();
        }
        for query in &queries[..9] {
            append("notes/memory/0.md", &language.line())?;
            appended.push(time(&notes, query).await?);
        }
        figures[format!("{mode}_ms")] = percentile_ms(&warm, 50).into();
        figures[format!("{mode}_p95_ms")] = percentile_ms(&warm, 95).into();
        figures[format!("{mode}_first_ms")] = percentile_ms(&first, 50).into();
        figures[format!("{mode}_appended_ms")] = percentile_ms(&appended, 50).into();
    }
    let sizes = fs::read_dir("index")?.map(|entry| Ok(entry?.metadata()?.len()));
    figures["index_mib"] = (sizes.sum::<Result<u64, BoxError>>()? >> 20).into();
    Ok(figures)
}

/// In a new process, on the index that `measure` has built.
pub(crate) async fn first_search(mode: &str, query: &str) -> Result<Value, BoxError> {
    Ok(json!({"seconds": time(&notes(mode), query).await?.as_secs_f64(), "peak_mib": peak_mib()?}))
}

fn notes(mode: &str) -> Notes {
    let notes = Notes::new("notes", "index");
    if mode == "hybrid" { notes.embedder(Hashing) } else { notes }
}

async fn time(notes: &Notes, query: &str) -> Result<Duration, BoxError> {
    let start = Instant::now();
    notes.search("notes".as_ref(), query, Search::default().embed_for(Duration::MAX)).await?;
    Ok(start.elapsed())
}

/// Gives the bare index.
fn write_notes(language: &mut Language, chunks: usize) -> Result<Connection, BoxError> {
    fs::create_dir_all("notes/memory")?;
    let bare = Connection::open("bare.db")?;
    bare.execute_batch("CREATE VIRTUAL TABLE chunks USING fts5 (text, tokenize = porter); BEGIN")?;
    for file in 0..chunks / CHUNKS_A_FILE {
        let lines: Vec<_> =
            (0..CHUNK_LINES + STRIDE * (CHUNKS_A_FILE - 1)).map(|_| language.line()).collect();
        append(&format!("notes/memory/{file}.md"), &lines.concat())?;
        for chunk in lines.windows(CHUNK_LINES).step_by(STRIDE) {
            bare.prepare_cached("INSERT INTO chunks VALUES (?)")?.execute([chunk.concat()])?;
        }
    }
    bare.execute_batch("COMMIT")?;
    Ok(bare)
}

/// Dated back, since a file is read again for as long as it is too new for its time to be trusted.
fn append(path: &str, text: &str) -> std::io::Result<()> {
    let mut file = File::options().create(true).append(true).open(path)?;
    file.write_all(text.as_bytes())?;
    file.set_modified(SystemTime::UNIX_EPOCH)
}

fn hash(value: impl Hash) -> usize {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish() as usize
}

/// Draws words by Zipf's law: the second comes half as often as the first, and so on.
struct Language {
    words: Vec<String>,
    cumulative: Vec<f64>,
    draws: u64,
}

impl Language {
    fn new() -> Self {
        let invent = |rank: usize| {
            (0..2 + rank.ilog(5)).map(|at| char::from(b'a' + (hash((rank, at)) % 26) as u8)).collect()
        };
        let mut words: Vec<String> = COMMONEST.split(' ').map(String::from).collect();
        words.extend((words.len()..VOCABULARY).map(invent));
        let cumulative = (1..=VOCABULARY).scan(0.0, |sum, rank| {
            *sum += 1.0 / rank as f64;
            Some(*sum)
        });
        Self { words, cumulative: cumulative.collect(), draws: 0 }
    }

    fn word(&mut self) -> &str {
        self.draws += 1;
        let point = hash(self.draws) as f64 / usize::MAX as f64 * self.cumulative[VOCABULARY - 1];
        &self.words[self.cumulative.partition_point(|sum| *sum < point)]
    }

    fn line(&mut self) -> String {
        let mut line = String::new();
        loop {
            let word = self.word();
            if line.len() + word.len() + 1 >= LINE_BYTES {
                return format!("{line:.<0$}\n", LINE_BYTES - 1);
            }
            line.extend([word, " "]);
        }
    }
}

/// Counts a text's words into 384 dimensions, at next to no cost.
struct Hashing;

#[async_trait]
impl Embedder for Hashing {
    fn name(&self) -> &str {
        "hashing"
    }

    async fn embed(&self, texts: &[String]) -> Result<Vec<Vec<f32>>, BoxError> {
        let embed = |text: &String| {
            let mut vector = vec![0.0; 384];
            text.split(' ')
                .map(hash)
                .for_each(|it| vector[it / 2 % 384] += if it % 2 == 0 { 1.0 } else { -1.0 });
            vector
        };
        Ok(texts.iter().map(embed).collect())
    }
}
