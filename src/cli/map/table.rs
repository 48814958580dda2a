//! Finding the separator and the header of CSV and TSV, as spreadsheets and people save them.

use std::collections::HashMap;
use std::io::{self, BufRead, Cursor, Read};

use serde_json::{Map, Value};

use super::csv_rows::{Row, Rows, WithLf};
use super::items::Item;

/// The separator and the header are found in this much of the file.
const SAMPLE_BYTES: u64 = 64 << 10;
const MAX_TITLE_ROWS: usize = 50;
const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// The separator of a table with one column. No text holds it.
const NO_SEPARATOR: u8 = 0x1f;

/// What is known of a table before it is read.
#[derive(Clone, Default)]
pub(super) struct Hints {
    pub(super) separator: Option<u8>,
    /// Tabs win where several separators fit.
    pub(super) is_tsv: bool,
    /// The fields that the template and the check ask for.
    pub(super) fields: Vec<String>,
}

pub(super) struct Table {
    rows: Rows<Box<dyn Read>>,
    /// One for each cell of the header, which may be empty.
    names: Vec<String>,
    pub(super) header_line: usize,
    /// Whether the header was told by its shape alone, since it has no field that was asked for.
    pub(super) is_header_guessed: bool,
    /// The fields that the template and the check ask for.
    fields: Vec<String>,
}

impl Table {
    pub(super) fn open(text: impl BufRead + 'static, hints: &Hints) -> io::Result<Self> {
        let mut text = WithLf::new(text);
        let mut sample = Vec::new();
        (&mut text).take(SAMPLE_BYTES).read_to_end(&mut sample)?;
        let declared = take_separator_line(&mut sample);
        let layout = match hints.separator.or(declared) {
            Some(separator) => Layout::with(separator, &sample, hints),
            None => Layout::detect(&sample, hints)?,
        };
        let mut table = Self {
            rows: Rows::new(Box::new(Cursor::new(sample).chain(text)), layout.separator),
            names: Vec::new(),
            header_line: layout.header_line,
            is_header_guessed: layout.fields_found == 0,
            fields: hints.fields.clone(),
        };
        while let Some(row) = table.rows.next()? {
            if row.line >= layout.header_line {
                table.names = column_names(row, table.is_header_guessed)?;
                break;
            }
        }
        Ok(table)
    }

    pub(super) fn columns(&self) -> Vec<String> {
        self.names.iter().filter(|name| !name.is_empty()).cloned().collect()
    }

    pub(super) fn next_item(&mut self) -> io::Result<Option<Item>> {
        while let Some(row) = self.rows.next()? {
            // Files that were joined repeat their header.
            if self.names.len() > 1 && row.cells == self.names {
                continue;
            }
            return Ok(Some(Item { line: Some(row.line), value: self.fields_of(row) }));
        }
        Ok(None)
    }

    /// Why a row may not be meant as an item, as with a row of totals or of units. It is taken all the same.
    pub(super) fn doubt_about(&self, item: &Item) -> Option<&'static str> {
        let row = item.value.as_ref().ok()?;
        let first =
            row[self.names.first()?].as_str().unwrap_or_default().trim_end_matches(':').to_lowercase();
        if ["total", "totals", "grand total", "subtotal"].contains(&first.as_str()) {
            return Some("looks like a row of totals");
        }
        let is_used =
            |name: &&String| self.fields.iter().any(|field| super::template::is_same_name(name, field));
        let mut used = self.names.iter().filter(is_used).peekable();
        (used.peek().is_some() && used.all(|name| row[name] == ""))
            .then_some("has nothing in the template's fields")
    }

    fn fields_of(&self, row: Row) -> Result<Value, String> {
        if !row.is_utf8 {
            return Err("the row is not UTF-8; save the file as \"CSV UTF-8\"".into());
        }
        let (cells, columns) = (row.cells.len(), self.names.len());
        if row.extent() > columns {
            return Err(format!(
                "the row has {cells} cells and the header has {columns}; a cell that holds the separator needs quotes"
            ));
        }
        if cells == 1 && self.columns().len() > 1 {
            return Err(format!("the row has no separator, and the header has {columns} cells"));
        }
        let mut fields = Map::new();
        let cells = row.cells.into_iter().chain(std::iter::repeat(String::new()));
        for (index, (name, cell)) in self.names.iter().zip(cells).enumerate() {
            if !name.is_empty() {
                fields.insert(name.clone(), cell.into());
            } else if !cell.is_empty() {
                fields.insert(format!("column {}", index + 1), cell.into());
            }
        }
        Ok(fields.into())
    }
}

fn column_names(header: Row, is_guessed: bool) -> io::Result<Vec<String>> {
    let fault = |cause: String| Err(io::Error::other(format!("line {}: {cause}", header.line)));
    if !header.is_utf8 {
        return fault("the header is not UTF-8; save the file as \"CSV UTF-8\"".into());
    }
    if is_guessed {
        let advice = "if it is the header, name one of its columns in the template; if not, add one";
        // Years are the only numbers that often head a column.
        let is_year =
            |cell: &str| cell.len() == 4 && cell.parse().is_ok_and(|year: u16| (1900..2100).contains(&year));
        let is_number = |cell: &&String| {
            cell.ends_with(|c: char| c.is_ascii_digit()) && cell.parse::<f64>().is_ok() && !is_year(cell)
        };
        if let Some(number) = header.cells.iter().find(is_number) {
            return fault(format!(
                "this row holds the number {number}, so the table seems to have no header; {advice}"
            ));
        }
        if let [only] = header.cells.as_slice() {
            return fault(format!(
                "`{only}` could be a header or the first item; write {{{only}}} in the template, or give --input-format lines"
            ));
        }
    }
    let names: Vec<_> =
        header.cells.iter().map(|name| name.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    let mut seen = std::collections::HashSet::new();
    match names.iter().find(|name| !name.is_empty() && !seen.insert(name.as_str())) {
        Some(name) => fault(format!("the header has two columns named `{name}`; rename one")),
        None => Ok(names),
    }
}

/// Blanks out a first line such as `sep=;`, which Excel reads and writes, and gives its separator.
fn take_separator_line(sample: &mut Vec<u8>) -> Option<u8> {
    let line = sample.split(|byte| *byte == b'\n').next()?;
    let (start, rest) = line.strip_prefix(b"\"").unwrap_or(line).split_at_checked(4)?;
    let (separator, padding) = rest.split_first()?;
    let is_padding = padding.iter().all(|byte| byte == separator || b"\" ".contains(byte));
    if !start.eq_ignore_ascii_case(b"sep=") || !is_padding {
        return None;
    }
    let (separator, length) = (*separator, line.len());
    sample.drain(..length);
    Some(separator)
}

/// How the sample reads with one separator.
struct Layout {
    separator: u8,
    header_line: usize,
    fields_found: usize,
    /// How many rows have the most usual number of cells, or 0 if that number is one.
    regular_rows: usize,
}

impl Layout {
    fn detect(sample: &[u8], hints: &Hints) -> io::Result<Self> {
        let mut layouts: Vec<_> =
            SEPARATORS.iter().map(|separator| Self::with(*separator, sample, hints)).collect();
        let score = |it: &Self| (it.fields_found, it.regular_rows, hints.is_tsv && it.separator == b'\t');
        layouts.sort_by_key(|layout| std::cmp::Reverse(score(layout)));
        let single_column = Self::with(NO_SEPARATOR, sample, hints);
        if layouts[0].regular_rows == 0 && layouts[0].fields_found <= single_column.fields_found {
            return Ok(single_column);
        }
        if score(&layouts[0]) == score(&layouts[1]) {
            let [first, second] = [0, 1].map(|index| char::from(layouts[index].separator));
            return Err(io::Error::other(format!(
                "both {first:?} and {second:?} could be its separator; say which with --separator"
            )));
        }
        Ok(layouts.swap_remove(0))
    }

    fn with(separator: u8, sample: &[u8], hints: &Hints) -> Self {
        let mut reader = Rows::new(sample, separator);
        // The sample may end within a quoted cell.
        let rows: Vec<_> = std::iter::from_fn(|| reader.next().ok().flatten()).collect();
        let mut counts = HashMap::<usize, usize>::new();
        for row in &rows {
            *counts.entry(row.cells.len()).or_default() += 1;
        }
        let (usual_cells, count) =
            counts.into_iter().max_by_key(|(cells, count)| (*count, *cells)).unwrap_or_default();

        let fields_in = |row: &Row| {
            let has =
                |field: &&String| row.cells.iter().any(|cell| super::template::is_same_name(cell, field));
            if row.cells.len() == 1 && usual_cells > 1 { 0 } else { hints.fields.iter().filter(has).count() }
        };
        let candidates = &rows[..rows.len().min(MAX_TITLE_ROWS)];
        let fields_found = candidates.iter().map(fields_in).max().unwrap_or(0);
        let header = if fields_found > 0 {
            candidates.iter().find(|row| fields_in(row) == fields_found)
        } else {
            first_row_below_title(candidates)
        };
        Self {
            separator,
            header_line: header.map_or(1, |row| row.line),
            fields_found,
            regular_rows: if usual_cells > 1 { count } else { 0 },
        }
    }
}

/// A title is narrower than the table, and is either mostly empty or stands apart from it.
fn first_row_below_title(rows: &[Row]) -> Option<&Row> {
    let mut extents: Vec<_> = rows.iter().map(Row::extent).collect();
    extents.sort_unstable();
    // One overlong row must not make the header look narrow.
    let width = *extents.get(extents.len() * 3 / 4)?;
    let is_title = |index: usize| {
        let row = &rows[index];
        let stands_apart = rows.get(index + 1).is_some_and(|next| next.line > row.last_line + 1);
        row.extent() < width && (row.filled() * 2 <= width || stands_apart)
    };
    (0..rows.len()).find(|index| !is_title(*index)).map(|index| &rows[index])
}
