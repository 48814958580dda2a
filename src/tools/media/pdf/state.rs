//! The PDF graphics state: where the next glyph goes, and in which font.

use std::rc::Rc;

use lopdf::Object;

use super::font::Font;

#[derive(Clone, Copy)]
pub(super) struct Matrix(pub(super) [f32; 6]);

#[derive(Clone)]
pub(super) struct GraphicsState<'a> {
    to_page: Matrix,
    pub(super) font: Option<Rc<Font<'a>>>,
    pub(super) size: f32,
    pub(super) letter_spacing: f32,
    pub(super) word_spacing: f32,
    stretch: f32,
    leading: f32,
    line: Matrix,
    pen: Matrix,
}

impl Default for GraphicsState<'_> {
    fn default() -> Self {
        let origin = Matrix::shift(0.0, 0.0);
        Self {
            to_page: origin,
            font: None,
            size: 1.0,
            letter_spacing: 0.0,
            word_spacing: 0.0,
            stretch: 1.0,
            leading: 0.0,
            line: origin,
            pen: origin,
        }
    }
}

impl GraphicsState<'_> {
    /// Takes the operators that place text, and ignores all others.
    pub(super) fn apply(&mut self, operator: &str, operands: &[Object]) {
        let numbers: Vec<_> = operands.iter().map(number).collect();
        match (operator, numbers.as_slice()) {
            ("cm", &[a, b, c, d, x, y]) => self.to_page = Matrix([a, b, c, d, x, y]).then(self.to_page),
            ("Tc", &[spacing]) => self.letter_spacing = spacing,
            ("Tw", &[spacing]) => self.word_spacing = spacing,
            ("Tz", &[percent]) => self.stretch = percent / 100.0,
            ("TL", &[leading]) => self.leading = leading,
            ("BT", _) => self.start_line(Matrix::shift(0.0, 0.0)),
            ("Tm", &[a, b, c, d, x, y]) => self.start_line(Matrix([a, b, c, d, x, y])),
            ("Td", &[x, y]) => self.start_line(Matrix::shift(x, y).then(self.line)),
            ("TD", &[_, y]) => {
                self.leading = -y;
                self.apply("Td", operands);
            }
            ("T*", _) => self.start_line(Matrix::shift(0.0, -self.leading).then(self.line)),
            _ => {}
        }
    }

    /// Where the pen is on the page, and which way it writes.
    pub(super) fn position(&self) -> Matrix {
        self.pen.then(self.to_page)
    }

    fn start_line(&mut self, at: Matrix) {
        (self.line, self.pen) = (at, at);
    }

    pub(super) fn advance(&mut self, distance: f32) {
        self.pen = Matrix::shift(distance * self.stretch, 0.0).then(self.pen);
    }
}

impl Matrix {
    fn shift(x: f32, y: f32) -> Self {
        Self([1.0, 0.0, 0.0, 1.0, x, y])
    }

    fn then(self, Self([p, q, r, s, t, u]): Self) -> Self {
        let Self([a, b, c, d, x, y]) = self;
        Self([
            a * p + b * r,
            a * q + b * s,
            c * p + d * r,
            c * q + d * s,
            x * p + y * r + t,
            x * q + y * s + u,
        ])
    }
}

pub(super) fn number(object: &Object) -> f32 {
    object.as_float().unwrap_or(0.0)
}
