//! The text of one page, in the order in which it is drawn.
//!
//! A file holds no words or lines, only where each run of letters goes. So this follows the pen, and
//! takes a jump along the line for a space, and one across it for a new line.

use std::rc::Rc;

use lopdf::content::{Content, Operation};
use lopdf::{Dictionary, Document, Object, ObjectId};

use super::document::{MAX_STREAM_BYTES, halt_if_abandoned, is_too_large};
use super::font::Font;
use super::state::{GraphicsState, Matrix, number};

/// The limit on a page's content streams, counting a form each time that it is drawn.
const MAX_DRAWING_BYTES: usize = 2 * MAX_STREAM_BYTES;
const MAX_FORM_DEPTH: usize = 8;
const MAX_SAVED_STATES: usize = 32;
const MAX_CACHED_FONTS: usize = 24;
/// One code can stand for hundreds of letters, so the limit is checked between pieces of a string.
const PIECE_BYTES: usize = 1_024;
/// The gaps that separate words and lines, in units of the font size.
const WORD_GAP: f32 = 0.15;
const LINE_GAP: f32 = 0.6;

const TOO_COMPLEX: &str = "[This page is too complex to be read in full.]";
const DAMAGED: &str = "[This page is damaged, and text may be missing.]";
const UNMAPPED: &str = "[Some text is left out: its font does not say which letters it draws.]";
const SCANNED: &str = "[No text, only images: this may be a scan, which this tool cannot read.]";

#[derive(Default)]
struct Page {
    text: String,
    max: usize,
    /// Where the last letter ended.
    end: Option<[f32; 2]>,
    drawing_bytes: usize,
    has_image: bool,
    warning: Option<&'static str>,
}

pub(super) struct TextExtractor<'a> {
    document: &'a Document,
    fonts: Vec<(&'a Dictionary, Rc<Font<'a>>)>,
    page: Page,
}

impl<'a> TextExtractor<'a> {
    pub(super) fn new(document: &'a Document) -> Self {
        Self { document, fonts: Vec::new(), page: Page::default() }
    }

    /// Returns up to `max` bytes of the page's text, and a remark on whatever is missing.
    pub(super) fn read(&mut self, id: ObjectId, max: usize) -> String {
        halt_if_abandoned();
        self.page = Page { max, ..Page::default() };
        let document = self.document;
        match (document.get_page_content_with_limit(id, MAX_STREAM_BYTES), document.get_page_resources(id)) {
            (Err(error), _) if is_too_large(&error) => self.page.warning = Some(TOO_COMPLEX),
            (Ok(drawing), Ok((own, shared))) => {
                let shared = shared.into_iter().filter_map(|id| document.get_dictionary(id).ok());
                self.draw(
                    &drawing,
                    &own.into_iter().chain(shared).collect::<Vec<_>>(),
                    GraphicsState::default(),
                    0,
                );
            }
            _ => self.page.warning = Some(DAMAGED),
        }
        let is_lost = |part: &ObjectId| document.get_object(*part).and_then(Object::as_stream).is_err();
        if document.get_dictionary(id).is_err() || document.get_page_contents(id).iter().any(is_lost) {
            self.page.warning = Some(DAMAGED);
        }
        std::mem::take(&mut self.page).finish()
    }

    fn draw(
        &mut self,
        drawing: &[u8],
        resources: &[&'a Dictionary],
        mut state: GraphicsState<'a>,
        depth: usize,
    ) {
        self.page.drawing_bytes += drawing.len();
        let mut saved = Vec::new();
        let mut unsaved = 0_usize;
        for operation in Content::decode_iter(drawing) {
            halt_if_abandoned();
            if self.page.is_full() {
                return;
            }
            let Ok(Operation { operator, operands }) = operation else {
                self.page.warning = Some(DAMAGED);
                return;
            };
            match (operator.as_str(), operands.as_slice()) {
                ("q", _) if saved.len() < MAX_SAVED_STATES => saved.push(state.clone()),
                ("q", _) => unsaved += 1,
                ("Q", _) if unsaved > 0 => unsaved -= 1,
                ("Q", _) => state = saved.pop().unwrap_or(state),
                ("Tf", [name, size]) => (state.font, state.size) = (self.font(resources, name), number(size)),
                ("Tj", [shown]) => self.page.show(shown, &mut state),
                ("TJ", [Object::Array(run)]) => {
                    run.iter().for_each(|shown| self.page.show(shown, &mut state))
                }
                ("'" | "\"", [.., shown]) => {
                    state.apply("T*", &[]);
                    self.page.show(shown, &mut state);
                }
                ("Do", [name]) => self.include(name, resources, &state, depth),
                ("BI", _) => self.page.has_image = true,
                (operator, operands) => state.apply(operator, operands),
            }
        }
    }

    /// Draws an image, or a form, which is a drawing of its own.
    fn include(
        &mut self,
        name: &Object,
        resources: &[&'a Dictionary],
        state: &GraphicsState<'a>,
        depth: usize,
    ) {
        let Some(Object::Stream(form)) = self.resource(resources, b"XObject", name) else { return };
        if form.dict.get(b"Subtype").and_then(Object::as_name).is_ok_and(|kind| kind == b"Image") {
            self.page.has_image = true;
            return;
        }
        if depth == MAX_FORM_DEPTH || self.page.drawing_bytes > MAX_DRAWING_BYTES {
            self.page.warning = Some(TOO_COMPLEX);
            return;
        }
        match form.get_plain_content_with_limit(MAX_STREAM_BYTES) {
            Ok(drawing) => {
                let own = form.dict.get_deref(b"Resources", self.document).and_then(Object::as_dict);
                let resources: Vec<_> = own.into_iter().chain(resources.iter().copied()).collect();
                let mut state = state.clone();
                state.apply(
                    "cm",
                    form.dict.get(b"Matrix").and_then(Object::as_array).map_or(&[], Vec::as_slice),
                );
                self.draw(&drawing, &resources, state, depth + 1);
            }
            Err(error) if is_too_large(&error) => {
                self.page.drawing_bytes += MAX_STREAM_BYTES;
                self.page.warning = Some(TOO_COMPLEX);
            }
            Err(_) => self.page.warning = Some(DAMAGED),
        }
    }

    fn resource(&self, resources: &[&'a Dictionary], kind: &[u8], name: &Object) -> Option<&'a Object> {
        resources.iter().find_map(|resources| {
            let of_kind = resources.get_deref(kind, self.document).ok()?.as_dict().ok()?;
            of_kind.get_deref(name.as_name().ok()?, self.document).ok()
        })
    }

    fn font(&mut self, resources: &[&'a Dictionary], name: &Object) -> Option<Rc<Font<'a>>> {
        let fields = self.resource(resources, b"Font", name)?.as_dict().ok()?;
        if let Some((_, font)) = self.fonts.iter().find(|(other, _)| std::ptr::eq(*other, fields)) {
            return Some(Rc::clone(font));
        }
        let font = Rc::new(Font::new(fields, self.document));
        self.fonts.truncate(MAX_CACHED_FONTS - 1);
        self.fonts.insert(0, (fields, Rc::clone(&font)));
        Some(font)
    }
}

impl Page {
    fn is_full(&self) -> bool {
        self.text.len() > self.max
    }

    /// Takes a string, or a number, which moves the pen back by thousandths of the font's size.
    fn show(&mut self, shown: &Object, state: &mut GraphicsState<'_>) {
        let Object::String(codes, _) = shown else {
            return state.advance(-number(shown) / 1_000.0 * state.size);
        };
        let Some(font) = state.font.clone() else {
            self.warning = Some(UNMAPPED);
            return;
        };
        self.separate(state);
        for piece in codes.chunks(PIECE_BYTES) {
            match font.text(piece) {
                _ if self.is_full() => return,
                Some(text) if !text.is_empty() => text.chars().for_each(|letter| self.push(letter)),
                _ => self.warning = Some(UNMAPPED),
            }
        }
        for code in codes.chunks(font.code_bytes) {
            let spacing = state.letter_spacing + if code == b" " { state.word_spacing } else { 0.0 };
            state.advance(font.width(code) * state.size + spacing);
        }
        let Matrix([.., x, y]) = state.position();
        self.end = Some([x, y]);
    }

    fn separate(&mut self, state: &GraphicsState<'_>) {
        let (Some([last_x, last_y]), Matrix([a, b, c, d, x, y])) = (self.end, state.position()) else {
            return;
        };
        let (dx, dy, scale) = (x - last_x, y - last_y, (a * d - b * c) * state.size);
        let (along, across) = ((dx * d - dy * c) / scale, (dy * a - dx * b) / scale);
        if across.abs() > LINE_GAP {
            self.text.truncate(self.text.trim_end().len());
            self.text.push('\n');
        } else if !(-1.0..WORD_GAP).contains(&along) {
            self.push(' ');
        }
    }

    fn push(&mut self, letter: char) {
        match letter {
            'ﬀ'..='ﬄ' => self.text += ["ff", "fi", "fl", "ffi", "ffl"][letter as usize - 'ﬀ' as usize],
            char::REPLACEMENT_CHARACTER => self.warning = Some(UNMAPPED),
            _ if letter.is_whitespace() && self.text.ends_with([' ', '\n']) => {}
            _ if letter.is_whitespace() => self.text.push(' '),
            _ if letter.is_control() => {}
            _ => self.text.push(letter),
        }
    }

    fn finish(self) -> String {
        let text = self.text[..self.text.floor_char_boundary(self.max)].trim();
        let note = match self.warning {
            _ if self.is_full() => &format!("[This page is cut at {} bytes.]", self.max),
            Some(warning) => warning,
            None if !text.is_empty() => "",
            None if self.has_image => SCANNED,
            None => "[No text.]",
        };
        format!("{text}\n{note}").trim().into()
    }
}
