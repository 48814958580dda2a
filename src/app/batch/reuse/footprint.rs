//! Telling the changes that a batch made to the workspace from those that someone else made meanwhile.

use std::collections::HashSet;
use std::path::PathBuf;

use super::activity::{MAX_CLOCK_SLACK, Period};
use super::files::Files;
use super::record::Record;
use super::snapshot::path_hash;
use crate::{SessionId, Timestamp};

/// What a batch has done to the workspace since some moment, according to its records.
#[derive(Default)]
pub(super) struct Footprint {
    since: Timestamp,
    pub(super) sessions: HashSet<SessionId>,
    pub(super) has_commands: bool,
    /// When its commands and file tools could write.
    periods: Vec<Period>,
    /// The hashes of the paths of its items.
    own_files: HashSet<u64>,
    /// The hashes of the paths that it evidently wrote.
    written_files: HashSet<u64>,
}

impl Footprint {
    pub(super) fn new(since: Timestamp) -> Self {
        Self { since, ..Self::default() }
    }

    pub(super) fn add(&mut self, files: &Files, record: &Record) {
        let hash = |name| path_hash(&files.real_path(name));
        self.sessions.insert(record.session);
        self.has_commands |= !record.commands.is_empty();
        self.own_files.extend(record.own_files().map(hash));
        if record.ended_at.is_none_or(|at| at >= self.since) {
            self.periods.extend(record.commands.iter().chain(&record.writes));
            self.written_files.extend(record.written_files().map(hash));
        }
    }

    /// A change during one of the batch's commands is taken for its output, unless the file is one of the items.
    pub(super) fn last_unexplained(&self, mut changes: Vec<(PathBuf, Timestamp)>) -> Option<Timestamp> {
        changes.sort_unstable_by_key(|(_, at)| *at);
        let mut is_covered = vec![false; changes.len()];
        for period in &self.periods {
            let first = changes.partition_point(|(_, at)| *at + MAX_CLOCK_SLACK < period.from);
            let end = changes.partition_point(|(_, at)| *at <= period.to);
            for index in first..end {
                is_covered[index] |= period.covers(changes[index].1);
            }
        }
        let is_edited_item = |hash| self.own_files.contains(&hash) && !self.written_files.contains(&hash);
        let mut changes = changes.iter().zip(is_covered);
        let last = changes.rfind(|((path, _), is_covered)| !is_covered || is_edited_item(path_hash(path)));
        last.map(|((_, at), _)| *at)
    }
}
