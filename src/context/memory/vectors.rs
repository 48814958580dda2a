//! Stores vectors quantized to one byte per dimension. A search compares the query with all of them, so memory
//! bandwidth bounds its speed. The rounding changes a cosine by about 0.001.

use wide::{i16x16, i32x8, u8x16};

use super::chunks::Passage;
use super::error::IndexError;

pub(super) const MAX_DIMENSIONS: usize = 8_192;
/// Vectors are padded to a multiple of this, for SIMD.
const BLOCK: usize = 16;

pub(super) struct Vector {
    numbers: Vec<i8>,
    /// The reciprocal of the Euclidean length of `numbers`.
    scale: f32,
}

/// The vectors of one embedder.
#[derive(Default)]
pub(super) struct Matrix {
    /// Each row's passage, in order of id, and its scale. Some may be of deleted passages.
    rows: Vec<(i64, f32)>,
    numbers: Vec<u8>,
    width: usize,
}

impl Vector {
    pub(super) fn new(exact: &[f32]) -> Self {
        let largest = exact.iter().fold(f32::MIN_POSITIVE, |largest, number| largest.max(number.abs()));
        let numbers: Vec<_> = exact.iter().map(|number| (number / largest * 127.0).round() as i8).collect();
        let square: i32 = numbers.iter().map(|number| i32::from(*number).pow(2)).sum();
        Self { numbers, scale: (square.max(1) as f32).sqrt().recip() }
    }

    pub(super) fn dimensions(&self) -> usize {
        self.numbers.len()
    }

    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let numbers = self.numbers.iter().map(|number| number.cast_unsigned());
        self.scale.to_le_bytes().into_iter().chain(numbers).collect()
    }
}

impl Matrix {
    pub(super) fn push(&mut self, passage: i64, bytes: &[u8]) -> Result<(), IndexError> {
        let (scale, numbers) = bytes.split_first_chunk().ok_or(IndexError::Unreadable)?;
        let width = numbers.len().next_multiple_of(BLOCK);
        if width == 0 || (width != self.width && !self.rows.is_empty()) {
            return Err(IndexError::Unreadable);
        }
        self.width = width;
        self.rows.push((passage, f32::from_le_bytes(*scale)));
        self.numbers.extend_from_slice(numbers);
        self.numbers.resize(self.rows.len() * width, 0);
        Ok(())
    }

    pub(super) fn len(&self) -> usize {
        self.rows.len()
    }

    pub(super) fn drop_from(&mut self, passage: i64) {
        self.rows.truncate(self.rows.partition_point(|(id, _)| *id < passage));
        self.numbers.truncate(self.rows.len() * self.width);
    }

    /// The row of each passage, if it has one.
    pub(super) fn rows_of(&self, passages: &[Passage]) -> impl Iterator<Item = Option<usize>> {
        let mut row = 0;
        passages.iter().map(move |passage| {
            row += self.rows[row..].iter().take_while(|(id, _)| *id < passage.id).count();
            self.rows.get(row).is_some_and(|(id, _)| *id == passage.id).then_some(row)
        })
    }

    /// Returns each passage's cosine similarity with `query`, or 0 if it has no vector.
    pub(super) fn cosines(&self, passages: &[Passage], query: &Vector) -> impl Iterator<Item = f32> {
        let mut wide: Vec<_> = query.numbers.iter().map(|number| i16::from(*number)).collect();
        wide.resize(self.width, 0);
        let cosine = move |row: usize| {
            let numbers = &self.numbers[row * self.width..][..self.width];
            dot(numbers, &wide) as f32 * self.rows[row].1 * query.scale
        };
        self.rows_of(passages).map(move |row| row.map_or(0.0, &cosine))
    }
}

/// Uses explicit SIMD, since a build that optimizes for size does not vectorize loops.
fn dot(row: &[u8], query: &[i16]) -> i32 {
    let mut sums = i32x8::ZERO;
    for (row, query) in row.as_chunks::<BLOCK>().0.iter().zip(query.as_chunks::<BLOCK>().0) {
        sums += i16x16::from_i8x16(u8x16::from_array(*row).cast_signed()).dot(i16x16::from_array(*query));
    }
    sums.reduce_add()
}
