//! Reading a file or stdin in whichever format it has, and checking that it has the template's fields.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use serde_json::Value;

use super::item::Visit;
use super::layout::Hints;
use super::table::Table;
use super::{json, lines};
use crate::app::batch::error::{Error, ListError, RowError};
use crate::app::batch::event::Warning;
use crate::app::batch::options::{Batch, ListFormat, ListOptions};
use crate::app::batch::template;

/// If this many rows at the start of a list lack a field, the template is wrong and not the rows.
const MAX_ROWS_WITHOUT_FIELD: usize = 1_000;
const WORKBOOKS: [&str; 5] = ["numbers", "ods", "xls", "xlsm", "xlsx"];

pub(in crate::app::batch) struct List {
    /// The file, or `None` for stdin.
    pub(super) path: Option<PathBuf>,
    /// The header of a table, once that has been read.
    pub(super) columns: OnceLock<Vec<String>>,
    /// With no format, the first line decides between lines and JSONL.
    format: Option<ListFormat>,
    hints: Hints,
    template: String,
    check: Option<String>,
}

impl List {
    pub(super) fn new(options: &ListOptions, batch: &Batch) -> Result<Self, Error> {
        let path = options.path.as_deref();
        let extension = path.and_then(Path::extension).unwrap_or_default().to_string_lossy().to_lowercase();
        let format = options.format.or(match extension.as_str() {
            "csv" => Some(ListFormat::Csv),
            "tsv" | "tab" => Some(ListFormat::Tsv),
            "json" => Some(ListFormat::Json),
            "jsonl" | "ndjson" => Some(ListFormat::Jsonl),
            _ => options.separator.map(|_| ListFormat::Csv),
        });
        let texts = std::iter::once(&batch.template).chain(&batch.check);
        let list = Self {
            path: options.path.clone(),
            columns: OnceLock::new(),
            format,
            hints: Hints {
                separator: options.separator,
                is_tsv: format == Some(ListFormat::Tsv),
                fields: texts.flat_map(|text| template::field_names(text)).collect(),
            },
            template: batch.template.clone(),
            check: batch.check.clone(),
        };
        if WORKBOOKS.contains(&extension.as_str()) && options.format.is_none() {
            return Err(Error::List { list: list.name(), cause: ListError::Workbook { extension } });
        }
        Ok(list)
    }

    fn name(&self) -> String {
        self.path.as_ref().map_or("stdin".into(), |path| path.display().to_string())
    }

    /// Holds back the first rows while they all lack a field, since that is one mistake in the template.
    pub(super) fn for_each(&self, visit: &mut Visit<'_>, warn: &mut dyn FnMut(Warning)) -> Result<(), Error> {
        let mut held = Vec::new();
        let mut missing = Vec::new();
        let mut has_fitting_row = false;
        // Every row of a table has the same fields, so one is enough to judge by.
        let is_table = matches!(self.format, Some(ListFormat::Csv | ListFormat::Tsv));
        let rows_to_judge = if is_table { 1 } else { MAX_ROWS_WITHOUT_FIELD };
        let read = self.read(
            &mut |item| {
                if !has_fitting_row && item.error.is_none() {
                    match self.unknown_field(&item.value) {
                        Some(error) => missing.push(error),
                        None => has_fitting_row = true,
                    }
                }
                held.push(item);
                if has_fitting_row || missing.is_empty() {
                    return held.drain(..).all(&mut *visit);
                }
                missing.len() < rows_to_judge
            },
            warn,
        );
        read.map_err(|cause| Error::List { list: self.name(), cause })?;
        if !has_fitting_row && missing.len() >= rows_to_judge.min(2) {
            return Err(missing.swap_remove(0));
        }
        held.into_iter().all(visit);
        Ok(())
    }

    fn unknown_field(&self, item: &Value) -> Option<Error> {
        let in_check = || template::check(self.check.as_deref()?, item).err();
        match template::task(&self.template, item).err().or_else(in_check)? {
            RowError::MissingField { name, fields } => {
                Some(Error::UnknownField { name, list: self.name(), fields })
            }
            _ => None,
        }
    }

    fn read(&self, visit: &mut Visit<'_>, warn: &mut dyn FnMut(Warning)) -> Result<(), ListError> {
        let bytes: Box<dyn Read> = match &self.path {
            Some(path) => Box::new(File::open(path)?),
            None => Box::new(io::stdin()),
        };
        let mut text = BufReader::new(crate::text::decode_stream(bytes));
        match self.format {
            Some(ListFormat::Csv | ListFormat::Tsv) => self.read_table(text, visit, warn),
            Some(ListFormat::Json) => {
                let mut start = Vec::new();
                (&mut text).take(64 << 10).read_to_end(&mut start)?;
                let is_jsonl = begins_with_two_objects(&start);
                let text = io::Cursor::new(start).chain(text);
                if is_jsonl { lines::read(text, Some(true), visit) } else { json::read_array(text, visit) }
            }
            format => lines::read(text, format.map(|format| format == ListFormat::Jsonl), visit),
        }
    }

    fn read_table(
        &self,
        text: impl BufRead + 'static,
        visit: &mut Visit<'_>,
        warn: &mut dyn FnMut(Warning),
    ) -> Result<(), ListError> {
        let mut table = Table::open(text, &self.hints)?;
        let columns = self.columns.get_or_init(|| table.columns());
        if table.is_header_guessed && !columns.is_empty() {
            let line = table.header_line;
            warn(Warning::GuessedHeader { list: self.name(), line, columns: columns.clone() });
        }
        while let Some(item) = table.next_item(warn)?
            && visit(item)
        {}
        Ok(())
    }
}

/// Many programs give JSONL the extension `.json`.
fn begins_with_two_objects(start: &[u8]) -> bool {
    let mut lines =
        start.split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii).filter(|line| !line.is_empty());
    lines.next().is_some_and(|first| first.starts_with(b"{") && first.ends_with(b"}"))
        && lines.next().is_some_and(|second| second.starts_with(b"{"))
}
