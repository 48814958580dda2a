//! Finding a table's separator and header from a sample, as spreadsheets and people save them.

use std::collections::HashMap;

use super::csv::{Row, Rows};
use crate::app::batch::error::ListError;
use crate::app::batch::template::is_same_name;

const MAX_TITLE_ROWS: usize = 50;
const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];
/// The separator of a table with one column. No text holds it.
const NO_SEPARATOR: u8 = 0x1f;

/// What is known of a table before it is read.
pub(super) struct Hints {
    pub(super) separator: Option<u8>,
    /// Tabs win where several separators fit.
    pub(super) is_tsv: bool,
    /// The fields that the template and the check ask for.
    pub(super) fields: Vec<String>,
}

/// How the sample reads with one separator.
pub(super) struct Layout {
    pub(super) separator: u8,
    pub(super) has_stray_quote: bool,
    pub(super) quotes_are_text: bool,
    pub(super) header_line: usize,
    /// A later line that could as well be the header.
    pub(super) rival_header_line: Option<usize>,
    pub(super) fields_found: usize,
    /// How many rows have the most usual number of cells, or 0 if that number is one.
    regular_rows: usize,
}

impl Layout {
    pub(super) fn detect(sample: &[u8], hints: &Hints) -> Result<Self, ListError> {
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
            return Err(ListError::AmbiguousSeparator(first, second));
        }
        Ok(layouts.swap_remove(0))
    }

    pub(super) fn with(separator: u8, sample: &[u8], hints: &Hints) -> Self {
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
            let has = |field: &&String| row.cells.iter().any(|cell| is_same_name(cell, field));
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
