//! Printing the rows: as JSON lines, as CSV, or as a table for people.

use std::collections::BTreeMap;
use std::io;

use broodline::report::wording;

use broodline::app::batch::{BadRow, ItemResult, TreeResult};
use broodline::{EndReason, Money};
use console::{Alignment, measure_text_width, pad_str};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Value, json};

use crate::ui::terminal;

/// A table is aligned and printed this many rows at a time.
const PAGE_ROWS: usize = 1_000;
/// A longer line of a table's cell is wrapped, unless it is in the last column.
const MAX_COLUMN_WIDTH: usize = 60;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(super) enum OutputFormat {
    #[value(alias = "json")]
    Jsonl,
    Csv,
    Table,
}

const CSV_DETAILS: [&str; 8] =
    ["end_reason", "error", "checked", "reused", "input_tokens", "output_tokens", "cost", "session"];

/// The last columns of a batch whose items have worktrees.
const CSV_CHANGE: [&str; 2] = ["landed", "branch"];

pub(super) struct Output {
    format: OutputFormat,
    /// The header of the list, if that is a table.
    item_columns: Vec<String>,
    /// The properties that the schema gives a result.
    result_columns: Vec<String>,
    has_worktrees: bool,
    has_header: bool,
    page: Vec<Vec<String>>,
}

impl Output {
    pub(super) fn new(format: OutputFormat, schema: Option<&Value>, has_worktrees: bool) -> Self {
        let mut result_columns = Vec::new();
        if let Some(schema) = schema
            && let Some(properties) = schema["properties"].as_object()
        {
            // The order of the properties is lost in parsing, but that of `required` is not.
            let required = schema["required"].as_array().map(Vec::as_slice).unwrap_or_default();
            result_columns.extend(properties.keys().cloned());
            result_columns
                .sort_by_key(|name| required.iter().position(|it| it == name).unwrap_or(usize::MAX));
        }
        Self {
            format,
            item_columns: Vec::new(),
            result_columns,
            has_worktrees,
            has_header: false,
            page: Vec::new(),
        }
    }

    pub(super) fn print_item(&mut self, item: &ItemResult, columns: &[String]) -> io::Result<()> {
        if self.item_columns.is_empty() {
            self.item_columns = columns.to_vec();
        }
        let mut row = item.result.as_ref().map_or_else(bad_row, tree_row);
        row["index"] = item.index.into();
        row["item"] = item.item.clone();
        self.print(&row, item.result.as_ref().map_or(RawValue::NULL, |tree| &tree.json))
    }

    pub(super) fn print_reduced(&mut self, result: &TreeResult) -> io::Result<()> {
        let mut row = tree_row(result);
        row["reduce"] = true.into();
        self.print(&row, &result.json)
    }

    /// The result is apart from the row, because a `Value` would round its long numbers.
    fn print(&mut self, row: &Value, result: &RawValue) -> io::Result<()> {
        match self.format {
            OutputFormat::Jsonl => {
                let row = to_raw_value(row)?;
                let mut fields = fields_of(&row).unwrap_or_default();
                fields.insert("result".into(), result);
                terminal::print_json(&fields)
            }
            OutputFormat::Csv => {
                if !std::mem::replace(&mut self.has_header, true) {
                    print_csv(self.header())?;
                }
                print_csv(self.cells(row, result))
            }
            OutputFormat::Table => {
                self.page.push(self.cells(row, result));
                if self.page.len() < PAGE_ROWS { Ok(()) } else { self.flush() }
            }
        }
    }

    /// Prints the rows of a table that are still held.
    pub(super) fn flush(&mut self) -> io::Result<()> {
        if self.page.is_empty() {
            return Ok(());
        }
        let mut rows = vec![self.header()];
        rows.append(&mut self.page);
        // The last column is empty when every result fits the schema's columns.
        if rows[1..].iter().all(|row| row.last().is_some_and(String::is_empty)) {
            rows.iter_mut().for_each(|row| drop(row.pop()));
        }
        print_table(&rows)
    }

    fn header(&self) -> Vec<String> {
        let is_fixed = |name: &str| {
            ["index", "item", "result", "status"].contains(&name)
                || CSV_DETAILS.contains(&name)
                || (self.has_worktrees && CSV_CHANGE.contains(&name))
        };
        let mut header = vec!["index".to_owned()];
        if self.format == OutputFormat::Table {
            header.extend(["status".into(), "reused".into()]);
        }
        if self.item_columns.is_empty() {
            header.push("item".into());
        }
        for name in &self.item_columns {
            header.push(if is_fixed(name) { format!("item.{name}") } else { name.clone() });
        }
        for name in &self.result_columns {
            let is_taken = is_fixed(name) || header.iter().any(|other| other.eq_ignore_ascii_case(name));
            header.push(if is_taken { format!("result.{name}") } else { name.clone() });
        }
        header.push("result".into());
        if self.format == OutputFormat::Csv {
            header.extend(CSV_DETAILS.map(String::from));
            header.extend(CSV_CHANGE.into_iter().filter(|_| self.has_worktrees).map(String::from));
        }
        header
    }

    fn cells(&self, row: &Value, result: &RawValue) -> Vec<String> {
        let mut cells = vec![if row["reduce"] == true { "reduce".into() } else { cell(&row["index"]) }];
        if self.format == OutputFormat::Table {
            cells.push(cell(row["error"].get("kind").unwrap_or(&row["end_reason"])));
            cells.push(if row["reused"] == true { "yes" } else { "no" }.into());
        }
        if self.item_columns.is_empty() {
            cells.push(cell(&row["item"]));
        }
        cells.extend(self.item_columns.iter().map(|name| cell(&row["item"][name])));
        let rest = match fields_of(result).filter(|_| !self.result_columns.is_empty()) {
            Some(mut fields) => {
                let mut take = |name: &str| fields.remove(name).map(raw_cell).unwrap_or_default();
                cells.extend(self.result_columns.iter().map(|name| take(name)));
                serde_json::to_string(&fields).ok().filter(|_| !fields.is_empty()).unwrap_or_default()
            }
            None => {
                cells.extend(self.result_columns.iter().map(|_| String::new()));
                raw_cell(result)
            }
        };
        let error = cell(&row["error"]["message"]);
        if self.format == OutputFormat::Table {
            cells.push(if error.is_empty() { rest } else { error });
            return cells;
        }
        cells.extend([rest, cell(&row["end_reason"]), error]);
        let usage = &row["usage"];
        let details = [
            &row["checked"],
            &row["reused"],
            &usage["input_tokens"],
            &usage["output_tokens"],
            &row["cost"],
            &row["session"],
        ];
        cells.extend(details.map(cell));
        if self.has_worktrees {
            cells.extend([&row["landed"]["state"], &row["worktree"]["branch"]].map(cell));
        }
        cells
    }
}

/// The rows that were done are shown however the run ends.
impl Drop for Output {
    fn drop(&mut self) {
        let _ = self.flush();
    }
}

fn tree_row(tree: &TreeResult) -> Value {
    let mut row = json!({
        "session": tree.session,
        "end_reason": tree.outcome.end_reason,
        "error": tree.outcome.error,
        "checked": tree.outcome.checked,
        "reused": tree.is_reused,
        "usage": {"input_tokens": tree.usage.input_tokens, "output_tokens": tree.usage.output_tokens},
        "cost": tree.cost,
    });
    if let Some(landed) = &tree.outcome.landed {
        row["landed"] = json!(landed);
    }
    if let Some(worktree) = &tree.outcome.worktree {
        row["worktree"] = json!(worktree);
    }
    row
}

fn bad_row(error: &BadRow) -> Value {
    json!({
        "session": null,
        "end_reason": EndReason::Error,
        "error": {"kind": BadRow::KIND, "message": error.to_string()},
        "checked": false,
        "reused": false,
        "usage": {"input_tokens": 0, "output_tokens": 0},
        "cost": Money::default(),
    })
}

fn cell(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

fn raw_cell(json: &RawValue) -> String {
    serde_json::from_str::<Option<String>>(json.get())
        .map_or_else(|_| json.get().into(), Option::unwrap_or_default)
}

fn fields_of(json: &RawValue) -> Option<BTreeMap<String, &RawValue>> {
    serde_json::from_str(json.get()).ok()
}

fn print_csv(cells: Vec<String>) -> io::Result<()> {
    // A spreadsheet that splits at `;` or at tabs must find no formula either, so such cells are quoted too.
    let needs_quotes = cells.iter().any(|cell| cell.contains([';', '\t']));
    let style = if needs_quotes { csv::QuoteStyle::Always } else { csv::QuoteStyle::Necessary };
    let mut writer = csv::WriterBuilder::new().quote_style(style).from_writer(Vec::new());
    writer.write_record(cells.iter().map(|cell| without_formulas(&wording::escape_controls(cell))))?;
    let line = writer.into_inner().map_err(|error| error.into_error())?;
    terminal::print(String::from_utf8_lossy(&line).trim_end_matches('\n'))
}

/// Puts an apostrophe before a cell that a spreadsheet would take for a formula. A number is left as it is.
fn without_formulas(cell: &str) -> String {
    let start = cell.trim_start();
    let is_number = start.ends_with(|c: char| c.is_ascii_digit()) && start.parse::<f64>().is_ok();
    let is_formula = start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) && !is_number;
    if is_formula { format!("'{cell}") } else { cell.into() }
}

fn print_table(rows: &[Vec<String>]) -> io::Result<()> {
    let columns = rows.first().map_or(0, Vec::len);
    let lines_of = |(column, cell): (usize, &String)| {
        let width = if column + 1 == columns { usize::MAX } else { MAX_COLUMN_WIDTH };
        wording::escape_controls(cell).replace('\t', " ").lines().flat_map(|line| wrap(line, width)).collect()
    };
    let rows: Vec<Vec<Vec<String>>> =
        rows.iter().map(|row| row.iter().enumerate().map(lines_of).collect()).collect();
    let width_of = |column: usize| {
        rows.iter().flat_map(|row| &row[column]).map(|line| measure_text_width(line)).max().unwrap_or(0)
    };
    let widths: Vec<_> = (0..columns.saturating_sub(1)).map(width_of).chain([0]).collect();
    for row in &rows {
        for number in 0..row.iter().map(Vec::len).max().unwrap_or(0) {
            let cells = row.iter().zip(&widths).map(|(lines, width)| {
                pad_str(lines.get(number).map_or("", String::as_str), *width, Alignment::Left, None)
            });
            terminal::print(cells.collect::<Vec<_>>().join("  ").trim_end())?;
        }
    }
    Ok(())
}

/// Breaks a line between words. A word that is wider than `width`, such as a path, stays whole.
fn wrap(line: &str, width: usize) -> Vec<String> {
    let mut lines = Vec::new();
    let mut current = String::new();
    let mut used = 0_usize;
    for word in line.split_inclusive(' ') {
        if used > 0 && used + measure_text_width(word.trim_end()) > width {
            lines.push(current.trim_end().to_owned());
            current.clear();
            used = 0;
        }
        current.push_str(word);
        used += measure_text_width(word);
    }
    lines.push(current);
    lines
}
