//! Maps a font's character codes to text and widths.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use lopdf::{Dictionary, Document, Encoding, Object, dictionary};

const MAX_CHARACTER_MAP_BYTES: usize = 2 << 20;
/// The standard fonts need not list their widths.
const DEFAULT_WIDTH: f32 = 0.5;
const THOUSANDTH: f32 = 0.001;

pub(super) struct Font<'a> {
    /// This is `None` if the file does not map its glyphs to characters.
    encoding: Option<Encoding<'a>>,
    /// The codes whose glyphs have names. These take precedence over the encoding.
    named: BTreeMap<u8, String>,
    pub(super) code_bytes: usize,
    /// The widths, sorted by code, in units of the font size.
    widths: Vec<(RangeInclusive<u16>, f32)>,
    default_width: f32,
}

impl<'a> Font<'a> {
    pub(super) fn new(font: &'a Dictionary, document: &'a Document) -> Self {
        let encoding = font.get_font_encoding_with_limit(document, MAX_CHARACTER_MAP_BYTES).ok();
        let list = |fields: &'a Dictionary, name: &[u8]| {
            fields.get_deref(name, document).and_then(Object::as_array).map_or(&[][..], Vec::as_slice)
        };
        let number = |object: &Object| document.dereference(object).ok()?.1.as_float().ok();
        let descendant = list(font, b"DescendantFonts").first();
        if let Some(font) = descendant.and_then(|font| document.dereference(font).ok()?.1.as_dict().ok()) {
            return Self {
                // A one-byte encoding is the parser's fallback, and would garble these two-byte codes.
                encoding: encoding.filter(|encoding| !matches!(encoding, Encoding::OneByteEncoding(_))),
                named: BTreeMap::new(),
                code_bytes: 2,
                widths: composite_widths(list(font, b"W"), document),
                default_width: font.get(b"DW").ok().and_then(number).map_or(1.0, |width| width * THOUSANDTH),
            };
        }
        let unit = list(font, b"FontMatrix").first().and_then(number).unwrap_or(THOUSANDTH);
        let first = font.get(b"FirstChar").ok().and_then(number).unwrap_or(0.0) as u16;
        let widths = (first..=255).zip(list(font, b"Widths"));
        let widths = widths.filter_map(|(code, width)| Some((code..=code, number(width)? * unit))).collect();
        let names = if font.has(b"ToUnicode") { None } else { names(font, document) };
        let named = names.into_iter().flatten().map(|(code, name)| (code, letter(name, document))).collect();
        Self { encoding, named, code_bytes: 1, widths, default_width: DEFAULT_WIDTH }
    }

    pub(super) fn text(&self, codes: &[u8]) -> Option<String> {
        let decode = |codes: &[u8]| self.encoding.as_ref()?.bytes_to_string(codes).ok();
        if self.code_bytes > 1 {
            return decode(codes);
        }
        let letter = |code: &u8| self.named.get(code).cloned().or_else(|| decode(&[*code]));
        let marked = |letter: Option<String>| letter.filter(|it| !it.is_empty()).unwrap_or("\u{fffd}".into());
        Some(codes.iter().map(letter).map(marked).collect())
    }

    pub(super) fn width(&self, code: &[u8]) -> f32 {
        let code = code.iter().fold(0, |code, byte| code << 8 | u16::from(*byte));
        let nearest = self.widths.get(self.widths.partition_point(|(codes, _)| *codes.end() < code));
        nearest.filter(|(codes, _)| codes.contains(&code)).map_or(self.default_width, |(_, width)| *width)
    }
}

/// The parser drops all of a font's `Differences` for one name that it does not know, and does not look
/// into the font's program, where TeX leaves its names as `dup 12 /fi put`.
fn names(font: &Dictionary, document: &Document) -> Option<BTreeMap<u8, Vec<u8>>> {
    if let Ok(encoding) = font.get_deref(b"Encoding", document) {
        let differences = encoding.as_dict().ok()?.get_deref(b"Differences", document).ok()?;
        let mut names = BTreeMap::new();
        let mut codes = 0..=u8::MAX;
        for item in differences.as_array().ok()? {
            match item {
                Object::Name(name) => names.extend(codes.next().map(|code| (code, name.clone()))),
                first => codes = first.as_i64().ok()?.try_into().ok()?..=u8::MAX,
            }
        }
        return Some(names);
    }
    let descriptor = font.get_deref(b"FontDescriptor", document).ok()?.as_dict().ok()?;
    let program = descriptor.get_deref(b"FontFile", document).ok()?.as_stream().ok()?;
    let program = program.get_plain_content_with_limit(MAX_CHARACTER_MAP_BYTES).ok()?;
    let entry = |entry: &str| {
        let (code, name) = entry.split_once(" put")?.0.split_once('/')?;
        Some((code.trim().parse().ok()?, name.trim().into()))
    };
    Some(String::from_utf8_lossy(&program).split("eexec").next()?.split("dup ").filter_map(entry).collect())
}

/// Maps a glyph name to text. The parser's table of names is private, so this decodes a font with only that glyph.
fn letter(name: Vec<u8>, document: &Document) -> String {
    let encoding = dictionary! {"Differences" => vec![0.into(), Object::Name(name)]};
    let font = dictionary! {"Type" => "Font", "Encoding" => encoding};
    font.get_font_encoding(document).and_then(|encoding| encoding.bytes_to_string(&[0])).unwrap_or_default()
}

/// The list is made of `first [width ...]` and of `first last width`.
fn composite_widths(list: &[Object], document: &Document) -> Vec<(RangeInclusive<u16>, f32)> {
    let mut items = list.iter().filter_map(|item| Some(document.dereference(item).ok()?.1));
    let number = |object: &Object| object.as_float().unwrap_or(0.0);
    let mut widths = Vec::new();
    while widths.len() <= u16::MAX.into()
        && let (Some(first), Some(second)) = (items.next().map(|first| number(first) as u16), items.next())
    {
        if let Object::Array(each) = second {
            let each = (first..=u16::MAX).zip(each);
            widths.extend(each.map(|(code, width)| (code..=code, number(width) * THOUSANDTH)));
        } else {
            widths.push((first..=number(second) as u16, items.next().map_or(0.0, number) * THOUSANDTH));
        }
    }
    widths.sort_by_key(|(codes, _)| *codes.start());
    widths
}
