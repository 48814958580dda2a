//! Finding the separator and the header of CSV and TSV, as spreadsheets and people save them.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Cursor, Read};

use serde_json::{Map, Value};

use super::csv_rows::{QUOTING_ADVICE, Row, Rows, WithLf};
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
    rows: Rows<Box<dyn BufRead>>,
    /// Whether the file's writer may not quote cells, so that a cell which seems to span rows cannot be trusted.
    is_quoting_doubtful: bool,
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
        if let Some(rival) = layout.rival_header_line {
            return Err(io::Error::other(format!(
                "line {} could be its header, or a title above the header on line {rival}; remove the title, or name a column in the template that only the header has",
                layout.header_line
            )));
        }
        let text = BufReader::new(Cursor::new(sample).chain(text));
        let mut table = Self {
            rows: Rows::new(Box::new(text), layout.separator, layout.quotes_are_text),
            is_quoting_doubtful: layout.has_stray_quote || layout.separator == b'\t',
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

    /// Returns the next item, and any reason to doubt that it is meant as one.
    pub(super) fn next_item(&mut self) -> io::Result<Option<(Item, Option<&'static str>)>> {
        while let Some(row) = self.rows.next()? {
            // Files that were joined repeat their header.
            if self.names.len() > 1 && row.cells == self.names {
                continue;
            }
            if row.may_hide_rows && self.is_quoting_doubtful {
                return Err(io::Error::other(format!(
                    "line {}: a quote opens a cell that ends on line {}, but each of those lines could be a row; {QUOTING_ADVICE}",
                    row.line, row.last_line
                )));
            }
            let spans_rows = row.may_hide_rows
                || row
                    .cells
                    .iter()
                    .any(|cell| self.is_quoting_doubtful && cell.contains('\n') && cell.contains('\t'));
            let item = Item { line: Some(row.line), error: self.error_in(&row), value: self.fields_of(row) };
            let doubt = if spans_rows {
                Some("has a quoted cell whose lines look like rows")
            } else {
                self.doubt_about(&item)
            };
            return Ok(Some((item, doubt)));
        }
        Ok(None)
    }

    /// Why a row may not be meant as an item, as with a row of totals or of units. It is taken all the same.
    fn doubt_about(&self, item: &Item) -> Option<&'static str> {
        let row = item.error.is_none().then_some(&item.value)?;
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

    fn error_in(&self, row: &Row) -> Option<String> {
        if !row.is_utf8 {
            return Some("the row is not UTF-8; save the file as \"CSV UTF-8\"".into());
        }
        let (cells, columns) = (row.cells.len(), self.names.len());
        if row.extent() > columns {
            return Some(format!(
                "the row has {cells} cells and the header has {columns}; a cell that holds the separator needs quotes"
            ));
        }
        if cells == 1 && self.columns().len() > 1 {
            return Some(format!("the row has no separator, and the header has {columns} cells"));
        }
        None
    }

    fn fields_of(&self, row: Row) -> Value {
        let mut fields = Map::new();
        let mut cells = row.cells;
        cells.resize(cells.len().max(self.names.len()), String::new());
        for (index, cell) in cells.into_iter().enumerate() {
            let name = self.names.get(index).map_or("", String::as_str);
            if !name.is_empty() {
                fields.insert(name.into(), cell.into());
            } else if !cell.is_empty() {
                fields.insert(format!("column {}", index + 1), cell.into());
            }
        }
        fields.into()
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
    has_stray_quote: bool,
    quotes_are_text: bool,
    header_line: usize,
    /// A later line that could as well be the header.
    rival_header_line: Option<usize>,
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
        let read = |quotes_are_text| {
            let mut reader = Rows::new(sample, separator, quotes_are_text);
            // The sample may end within a quoted cell.
            let rows: Vec<_> = std::iter::from_fn(|| reader.next().ok().flatten()).collect();
            (rows, reader.has_stray_quote)
        };
        let (mut rows, has_stray_quote) = read(false);
        // Many programs write TSV with no quoting at all, and a stray quote shows that this is such a file.
        let quotes_are_text =
            has_stray_quote && (separator == b'\t' || (separator == NO_SEPARATOR && hints.is_tsv));
        if quotes_are_text {
            rows = read(true).0;
        }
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
        let (header, rival) = if fields_found > 0 {
            header_with_fields(candidates, |row| fields_in(row) == fields_found)
        } else {
            header_by_shape(candidates)
        };
        Self {
            separator,
            has_stray_quote,
            quotes_are_text,
            header_line: header.map_or(1, |row| row.line),
            rival_header_line: rival.map(|row| row.line),
            fields_found,
            regular_rows: if usual_cells > 1 { count } else { 0 },
        }
    }
}

/// The usual width of the rows. One overlong row must not make the header look narrow.
fn usual_width(rows: &[Row]) -> usize {
    let mut extents: Vec<_> = rows.iter().map(Row::extent).collect();
    extents.sort_unstable();
    extents.get(extents.len() * 3 / 4).copied().unwrap_or_default()
}

/// Returns the header among the rows that have the template's fields, and a row that could as well be it.
fn header_with_fields(rows: &[Row], has_fields: impl Fn(&Row) -> bool) -> (Option<&Row>, Option<&Row>) {
    let width = usual_width(rows);
    let Some(first) = rows.iter().position(&has_fields) else { return (None, None) };
    let header = &rows[first];
    let mut below = rows[first + 1..].iter();
    let next = if header.extent() < width { below.find(|row| row.extent() >= width) } else { below.next() };
    match next
        .filter(|next| has_fields(next) && next.cells != header.cells && next.extent() >= header.extent())
    {
        Some(next) if header.extent() < next.extent() || header.stands_apart_from(next) => (Some(next), None),
        rival => (Some(header), rival),
    }
}

/// Returns the first row of the table's usual width, and a row that could as well be the header.
fn header_by_shape(rows: &[Row]) -> (Option<&Row>, Option<&Row>) {
    let width = usual_width(rows);
    let Some(first) = rows.iter().position(|row| row.extent() >= width) else { return (None, None) };
    let (header, below) = (&rows[first], &rows[first + 1..]);
    // A row that is nearly as wide may be a header whose last column has no name, or one above an overlong row.
    if let Some(above) = rows[..first].last()
        && above.filled() * 2 > width
        && !above.stands_apart_from(header)
        && (above.cells.len() >= width || below.is_empty())
    {
        return (Some(above), Some(header));
    }
    match below {
        [next, rest @ ..] if next.extent() >= width && looks_like_title(header, next, rest) => {
            (Some(header), Some(next))
        }
        _ => (Some(header), None),
    }
}

/// Whether a row of full width may be a title all the same, with `next` as the header of the `rest`.
fn looks_like_title(row: &Row, next: &Row, rest: &[Row]) -> bool {
    let Some(third) = rest.first() else { return false };
    let has_digit = |row: &Row, column: usize| {
        row.cells.get(column).is_some_and(|cell| cell.starts_with(|c: char| c.is_ascii_digit()))
    };
    // A header has a word above a column of numbers, and a column that is named for a year holds numbers.
    let heads_column = |column: usize| {
        let is_word = !next.cells[column].is_empty() && !has_digit(next, column);
        is_word && (has_digit(row, column) || (rest.len() > 1 && rest.iter().all(|it| has_digit(it, column))))
    };
    (row.is_spaced && !next.is_spaced)
        || (row.stands_apart_from(next) && !next.stands_apart_from(third))
        || (0..next.cells.len()).any(heads_column)
}
