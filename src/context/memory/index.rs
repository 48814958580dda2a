//! One workspace's index: a SQLite file, and the parts of it that every search needs, in memory.

use std::collections::HashMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use rusqlite::{Connection, OptionalExtension, params};

use super::chunks::Passage;
use super::error::IndexError;
use super::files::{Note, NotesDir, Stamp};
use super::vectors::{Matrix, Vector};
use super::{Hit, Skipped, chunks, fts_tokens};

/// Raise this with any change to the tables, the chunks or the words.
const FORMAT: i32 = 1;
/// Combining marks count as part of a word, except for the variation selector that follows an emoji.
const TOKENIZER: &str =
    "tokenize = \"porter unicode61 remove_diacritics 2 categories 'L* N* M*' separators '\u{fe0f}'\"";
/// About this much is indexed in one transaction, after which a search can be cancelled.
const STEP_BYTES: usize = 4 << 20;

pub(super) struct Index {
    sql: Connection,
    /// SQLite's `data_version`, which changes when another connection writes.
    version: i64,
    stamps: Option<HashMap<String, Option<Stamp>>>,
    passages: Option<Arc<[Passage]>>,
    /// The loaded vectors, with the name of their vector space.
    matrix: Option<(String, Matrix)>,
}

pub(super) struct Term {
    text: String,
    pub(super) occurrences: usize,
}

/// A path whose entry in the index is out of date.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stale {
    Listed(String),
    Gone(String),
}

impl Index {
    pub(super) fn open(path: &Path) -> Result<Self, IndexError> {
        let mut sql = Connection::open(path)?;
        // Pages this large hold a whole vector.
        sql.execute_batch(
            "PRAGMA page_size = 16384; PRAGMA synchronous = NORMAL; PRAGMA temp_store = MEMORY",
        )?;
        let format = "SELECT user_version, (SELECT count(*) FROM sqlite_schema) FROM pragma_user_version";
        match sql.query_row(format, [], |row| <(i32, i32)>::try_from(row))? {
            (FORMAT, _) => {}
            (0, 0) => {
                let creation = sql.transaction()?;
                creation.execute_batch(&format!(
                    "CREATE VIRTUAL TABLE words USING fts5 (text, content = '', contentless_delete = 1, {TOKENIZER});
                     {}
                     PRAGMA user_version = {FORMAT}",
                    include_str!("index.sql")
                ))?;
                creation.commit()?;
            }
            _ => return Err(IndexError::Unreadable),
        }
        sql.execute_batch(&format!(
            "CREATE VIRTUAL TABLE temp.occurrences USING fts5vocab (main, words, instance);
             CREATE VIRTUAL TABLE temp.counts USING fts5vocab (main, words, row);
             CREATE VIRTUAL TABLE temp.query USING fts5 (text, content = '', {TOKENIZER});
             CREATE VIRTUAL TABLE temp.terms USING fts5vocab (temp, query, row)"
        ))?;
        Ok(Self { sql, version: 0, stamps: None, passages: None, matrix: None })
    }

    /// Drops what is in memory if another process has written since.
    pub(super) fn refresh(&mut self) -> Result<(), IndexError> {
        let version = self.sql.prepare_cached("PRAGMA data_version")?.query_row([], |row| row.get(0))?;
        if version != self.version {
            self.version = version;
            self.stamps = None;
            self.passages = None;
            self.matrix = None;
        }
        Ok(())
    }

    pub(super) fn stale(&mut self, notes: &HashMap<String, Stamp>) -> Result<Vec<Stale>, IndexError> {
        let known = match &mut self.stamps {
            Some(known) => known,
            empty => {
                let mut select = self.sql.prepare_cached("SELECT path, stamp FROM files")?;
                empty.insert(select.query_map([], |row| row.try_into())?.collect::<Result<_, _>>()?)
            }
        };
        let changed = notes.iter().filter(|(path, stamp)| known.get(*path) != Some(&Some(**stamp)));
        let mut stale: Vec<_> = changed.map(|(path, _)| Stale::Listed(path.clone())).collect();
        stale.sort();
        stale.extend(known.keys().filter(|path| !notes.contains_key(*path)).cloned().map(Stale::Gone));
        Ok(stale)
    }

    /// Indexes one batch from the end of `stale`, and returns the rest.
    pub(super) fn update_some(
        &mut self,
        dir: &NotesDir,
        mut stale: Vec<Stale>,
    ) -> Result<Vec<Stale>, IndexError> {
        let step = self.sql.transaction()?;
        let mut bytes = 0;
        let mut changes = 0;
        while bytes < STEP_BYTES
            && let Some(file) = stale.pop()
        {
            let (Stale::Listed(path) | Stale::Gone(path)) = &file;
            step.prepare_cached("DELETE FROM files WHERE path = ?")?.execute([path])?;
            step.prepare_cached("DELETE FROM places WHERE path = ?")?.execute([path])?;
            let Stale::Listed(path) = &file else { continue };
            let Note { stamp, text } = match dir.read(path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                note => note.unwrap_or_else(|error| Note { stamp: None, text: Err(error) }),
            };
            let problem = text.as_ref().err().map(io::Error::to_string);
            step.prepare_cached("INSERT INTO files VALUES (?, ?, ?)")?
                .execute(params![path, stamp, problem])?;
            let text = text.unwrap_or_default();
            bytes += text.len();
            changes += add(&step, path, &text)?;
        }
        // Unused passages are deleted only at the end, since one may have moved to a file that is not indexed yet.
        if stale.is_empty() {
            let sweep = "DELETE FROM passages WHERE id IN (SELECT id FROM passages INDEXED BY passages_sizes
                         EXCEPT SELECT passage FROM places ORDER BY 1)";
            changes += step.execute(sweep, [])?;
        }
        step.commit()?;
        self.stamps = None;
        if changes > 0 {
            self.passages = None;
        }
        Ok(stale)
    }

    pub(super) fn skipped(&self) -> Result<Vec<Skipped>, IndexError> {
        let mut select = self.sql.prepare_cached("SELECT path, problem FROM files WHERE problem NOTNULL")?;
        let rows = select.query_map([], |row| Ok(Skipped { file: row.get(0)?, reason: row.get(1)? }))?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    /// Returns all passages, ordered by id.
    pub(super) fn passages(&mut self) -> Result<Arc<[Passage]>, IndexError> {
        if let Some(passages) = &self.passages {
            return Ok(Arc::clone(passages));
        }
        let select = "SELECT id, size FROM passages INDEXED BY passages_sizes ORDER BY id";
        let mut select = self.sql.prepare_cached(select)?;
        let rows = select.query_map([], |row| Ok(Passage { id: row.get(0)?, size: row.get(1)? }))?;
        Ok(Arc::clone(self.passages.insert(rows.collect::<Result<_, _>>()?)))
    }

    /// A passage's vector never changes, so this loads only from the first passage that is missing.
    pub(super) fn matrix(&mut self, space: &str) -> Result<&Matrix, IndexError> {
        let passages = self.passages()?;
        self.matrix.take_if(|(loaded, matrix)| loaded != space || matrix.len() > 2 * passages.len());
        let (_, matrix) = self.matrix.get_or_insert_with(|| (space.into(), Matrix::default()));
        let lacking = matrix.rows_of(&passages).position(|row| row.is_none());
        if let Some(first) = lacking.map(|position| passages[position].id) {
            matrix.drop_from(first);
            let select =
                "SELECT passage, vector FROM vectors WHERE space = ? AND passage >= ? ORDER BY passage";
            let mut select = self.sql.prepare_cached(select)?;
            let mut rows = select.query(params![space, first])?;
            while let Some(row) = rows.next()? {
                matrix.push(row.get(0)?, row.get_ref(1)?.as_blob().map_err(|_| IndexError::Unreadable)?)?;
            }
        }
        Ok(matrix)
    }

    /// Returns the ids of the passages that have no vector in this space.
    pub(super) fn unembedded(&mut self, space: &str) -> Result<Vec<i64>, IndexError> {
        let passages = self.passages()?;
        let rows = self.matrix(space)?.rows_of(&passages).zip(passages.iter());
        Ok(rows.filter(|(row, _)| row.is_none()).map(|(_, passage)| passage.id).collect())
    }

    /// Returns the texts of those passages that still exist.
    pub(super) fn texts(&self, ids: &[i64]) -> Result<Vec<String>, IndexError> {
        let mut select = self.sql.prepare_cached("SELECT text FROM passages WHERE id = ?")?;
        let texts =
            ids.iter().filter_map(|id| select.query_row([id], |row| row.get(0)).optional().transpose());
        Ok(texts.collect::<Result<_, _>>()?)
    }

    /// Matches vectors to passages by text, since the index may have been rebuilt with new ids during embedding.
    pub(super) fn store_vectors(
        &mut self,
        space: &str,
        texts: &[String],
        vectors: &[Vector],
    ) -> Result<(), IndexError> {
        let batch = self.sql.transaction()?;
        for (text, vector) in texts.iter().zip(vectors) {
            batch
                .prepare_cached("INSERT OR IGNORE INTO vectors SELECT ?, id, ? FROM passages WHERE hash = ?")?
                .execute(params![space, vector.to_bytes(), hash(text)])?;
        }
        Ok(batch.commit()?)
    }

    /// Returns the query's terms with their number of occurrences in the notes, rarest first.
    ///
    /// The query is stored and tokenised as a note is. It is never an operand of `MATCH`, so it has no syntax.
    pub(super) fn terms(&self, query: &str) -> Result<Vec<Term>, IndexError> {
        self.sql.prepare_cached("INSERT INTO query (query) VALUES ('delete-all')")?.execute([])?;
        self.sql
            .prepare_cached("INSERT INTO query (rowid, text) VALUES (1, ?)")?
            .execute([fts_tokens::of_query(query)])?;
        let mut select = self.sql.prepare_cached(
            "SELECT terms.term, coalesce(counts.cnt, 0) FROM terms LEFT JOIN counts USING (term) ORDER BY 2, 1",
        )?;
        let rows = select.query_map([], |row| Ok(Term { text: row.get(0)?, occurrences: row.get(1)? }))?;
        Ok(rows.collect::<Result<_, _>>()?)
    }

    /// Returns a passage's id once for each occurrence of the term, in order. Some ids may be of deleted passages.
    pub(super) fn occurrences(&self, term: &Term) -> Result<Vec<i64>, IndexError> {
        let mut select = self.sql.prepare_cached("SELECT doc FROM occurrences WHERE term = ?")?;
        Ok(select.query_map([&term.text], |row| row.get(0))?.collect::<Result<_, _>>()?)
    }

    /// Builds the hit for the first location that has this passage.
    pub(super) fn hit(&self, id: i64, score: f32) -> Result<Option<Hit>, IndexError> {
        let mut select = self.sql.prepare_cached(
            "SELECT path, first_line, last_line, text FROM places JOIN passages ON id = passage
             WHERE passage = ? ORDER BY path, first_line",
        )?;
        let place = select.query_row([id], |row| row.try_into()).optional()?;
        Ok(place.map(|(file, first_line, last_line, text)| Hit { file, first_line, last_line, score, text }))
    }
}

/// Indexes one note, and returns the number of new passages.
fn add(sql: &Connection, path: &str, note: &str) -> Result<usize, IndexError> {
    let mut find = sql.prepare_cached("SELECT id FROM passages WHERE hash = ?")?;
    let mut store = sql.prepare_cached("INSERT INTO passages (hash, size, text) VALUES (?, ?, ?)")?;
    let mut tokenize = sql.prepare_cached("INSERT INTO words (rowid, text) VALUES (?, ?)")?;
    let mut place = sql.prepare_cached("INSERT OR IGNORE INTO places VALUES (?, ?, ?, ?)")?;
    let mut new = 0;
    for chunk in chunks::cut(note) {
        let hash = hash(chunk.text);
        let id = match find.query_row([hash], |row| row.get(0)).optional()? {
            Some(id) => id,
            None => {
                let id = store.insert(params![hash, chunks::size(chunk.text), chunk.text])?;
                new += tokenize.execute(params![id, fts_tokens::of_note(chunk.text)])?;
                id
            }
        };
        place.execute(params![id, path, chunk.first_line, chunk.last_line])?;
    }
    Ok(new)
}

fn hash(text: &str) -> [u8; 20] {
    sha1_smol::Sha1::from(text).digest().bytes()
}
