//! Parses the page ranges that a call asks for.

use std::ops::RangeInclusive;

use crate::BoxError;

const MAX_RANGES: usize = 200;

pub(super) struct Selection(Vec<RangeInclusive<usize>>);

impl Selection {
    /// Parses a list such as `1-3,7,9-`, with or without brackets. An empty list selects every page.
    pub(super) fn parse(text: &str) -> Result<Self, BoxError> {
        let range = |part: &str| {
            let (first, last) = part.split_once(['-', '–']).unwrap_or((part, part));
            let first: usize = first.trim().parse().ok()?;
            let last = if last.trim().is_empty() { usize::MAX } else { last.trim().parse().ok()? };
            (1..=last).contains(&first).then_some(first..=last)
        };
        let parts = text.trim_matches(['[', ']']).split(',').filter(|part| !part.trim().is_empty());
        match parts.map(range).collect::<Option<Vec<_>>>() {
            Some(ranges) if ranges.is_empty() => Ok(Self(vec![1..=usize::MAX])),
            Some(ranges) if ranges.len() <= MAX_RANGES => Ok(Self(ranges)),
            _ => {
                Err(format!("pages must be up to {MAX_RANGES} numbers from 1, or ranges, such as \"1-3,7\".")
                    .into())
            }
        }
    }

    /// Returns the selected page numbers in order. A range may run past the last page, but not start there.
    pub(super) fn among(&self, count: usize) -> Result<Vec<usize>, BoxError> {
        if let Some(range) = self.0.iter().find(|range| *range.start() > count) {
            return Err(format!("there is no page {}: the last is {count}", range.start()).into());
        }
        Ok((1..=count).filter(|number| self.0.iter().any(|range| range.contains(number))).collect())
    }

    /// Formats the rest of the selection from page `next` on, as a call would write it.
    pub(super) fn starting_at(&self, next: usize, count: usize) -> String {
        let rest = |range: &RangeInclusive<usize>| match (next.max(*range.start()), count.min(*range.end())) {
            (first, last) if first < last => Some(format!("{first}-{last}")),
            (first, last) => (first == last).then(|| first.to_string()),
        };
        self.0.iter().filter_map(rest).collect::<Vec<_>>().join(",")
    }
}
