//! Decodes a page in the charset that it declares.

use encoding_rs::{Encoding, UTF_8, WINDOWS_1252};
use html5gum::{Token, Tokenizer};

use super::readable::attribute;

/// The standard asks for the declaration in the first 1,024 bytes, but browsers look further.
const DECLARATION_BYTES: usize = 16 << 10;
const SAMPLE_BYTES: usize = 1 << 10;

/// A byte order mark decides, then the header, then the page. `None` if the bytes are not text.
pub(super) fn decode(bytes: &[u8], content_type: &str, is_html: bool) -> Option<String> {
    let in_page = || declared(&bytes[..bytes.len().min(DECLARATION_BYTES)]).filter(|_| is_html);
    let encoding = charset(content_type).or_else(in_page).unwrap_or_else(|| guess(bytes));
    let text = crate::text::decode_as(encoding, bytes).text;
    let is_binary = |byte| matches!(byte, 0..=6 | 0x0E..=0x19);
    (!text.bytes().take(SAMPLE_BYTES).any(is_binary)).then(|| text.into())
}

fn declared(html: &[u8]) -> Option<&'static Encoding> {
    let found = Tokenizer::new(html).flatten().find_map(|token| match token {
        Token::StartTag(tag) if *tag.name == b"meta" => match attribute(&tag, "charset") {
            Some(label) => Encoding::for_label(label.as_bytes()),
            None => attribute(&tag, "http-equiv").and_then(|_| charset(&attribute(&tag, "content")?)),
        },
        _ => None,
    });
    // A declaration that could be read as ASCII is not in UTF-16, whatever it says.
    found.map(Encoding::output_encoding)
}

fn charset(content_type: &str) -> Option<&'static Encoding> {
    let content_type = content_type.to_ascii_lowercase();
    let label = content_type.split_once("charset=")?.1.split(';').next()?;
    Encoding::for_label(label.trim_matches([' ', '"', '\'']).as_bytes())
}

/// UTF-8 survives a stray or cut character, if most of what is not ASCII is sound.
fn guess(bytes: &[u8]) -> &'static Encoding {
    let high = bytes.iter().filter(|byte| !byte.is_ascii()).count();
    let invalid: usize = bytes.utf8_chunks().map(|chunk| chunk.invalid().len()).sum();
    if 2 * invalid > high { WINDOWS_1252 } else { UTF_8 }
}
