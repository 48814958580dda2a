//! What an import tells the user.

use std::collections::BTreeMap;
use std::fmt::Display;

#[derive(Default)]
pub(crate) struct Report {
    pub(crate) is_dry: bool,
    /// What this run adds.
    added: Vec<String>,
    /// What an earlier run added.
    present: Vec<String>,
    /// How imported things differ from the originals.
    remarks: Vec<String>,
    /// What was not imported, grouped by the reason.
    skipped: BTreeMap<String, Vec<String>>,
    pub(crate) warnings: Vec<String>,
}

impl Report {
    pub(crate) fn new(is_dry: bool) -> Self {
        Self { is_dry, ..Self::default() }
    }

    pub(super) fn record(&mut self, is_new: bool, what: impl Display) {
        let list = if is_new { &mut self.added } else { &mut self.present };
        list.push(what.to_string());
    }

    pub(super) fn remark(&mut self, remark: impl Into<String>) {
        push_once(&mut self.remarks, remark.into());
    }

    pub(super) fn skip(&mut self, what: impl Display, reason: impl Display) {
        push_once(self.skipped.entry(reason.to_string()).or_default(), what.to_string());
    }

    pub(crate) fn warn(&mut self, warning: impl Display) {
        self.warnings.push(warning.to_string());
    }

    pub(crate) fn text(&self) -> String {
        let is_dry = self.is_dry;
        let skipped: Vec<_> =
            self.skipped.iter().map(|(reason, all)| format!("{}: {reason}", all.join(", "))).collect();
        let parts = [
            (if is_dry { "Would import" } else { "Imported" }, &self.added),
            ("Already here", &self.present),
            ("Not as it was", &self.remarks),
            ("Not carried over", &skipped),
        ];
        let parts = parts.iter().filter(|(_, lines)| !lines.is_empty());
        let parts = parts.map(|(heading, lines)| format!("{heading}:\n  {}", lines.join("\n  ")));
        let end = match (is_dry, self.added.is_empty()) {
            (true, _) => Some("This was a dry run, and nothing has changed.".to_owned()),
            (false, true) => Some("There was nothing new to import, and nothing has changed.".to_owned()),
            (false, false) => None,
        };
        parts.chain(end).collect::<Vec<_>>().join("\n\n")
    }
}

fn push_once(lines: &mut Vec<String>, line: String) {
    if !lines.contains(&line) {
        lines.push(line);
    }
}
