//! A file's text and how it is stored, so that a change keeps the encoding and the byte order mark.

use std::io::Read as _;

use encoding_rs::{Encoding, UTF_8, UTF_16LE};

use crate::BoxError;
use crate::sandbox::SandboxFile;

/// A larger file cannot be edited.
pub(crate) const MAX_TEXT_BYTES: u64 = 32 << 20;
/// How much of a larger file is read to learn how it is stored.
const SAMPLE_BYTES: u64 = 64 << 10;
/// A byte that is not UTF-8 is held as the private-use character this far above it, until the file is written.
const RAW_BYTE_BASE: u32 = 0x10_FF00;

pub(crate) struct TextFile {
    /// The text without its byte order mark. Lone CR line endings are converted to LF.
    pub(crate) text: String,
    storage: Storage,
    ends_lines_with_cr: bool,
}

enum Storage {
    Utf8 {
        has_bom: bool,
    },
    Utf16(&'static Encoding),
    /// A legacy encoding such as Latin-1 or Shift JIS. The bytes do not say which, so only ASCII can be added safely.
    Unknown {
        has_bom: bool,
    },
}

impl TextFile {
    pub(crate) fn read(target: &dyn SandboxFile) -> Result<Self, BoxError> {
        let file = target.open()?;
        let length = file.metadata()?.len();
        if length > MAX_TEXT_BYTES {
            return Err(format!("the file is over the limit of {MAX_TEXT_BYTES} bytes for an edit").into());
        }
        let mut bytes = Vec::with_capacity(length as usize + 1);
        file.take(MAX_TEXT_BYTES).read_to_end(&mut bytes)?;
        Self::decode(bytes)
    }

    /// The file that a write is about to replace, if there is one. Of a very large file this holds only the start.
    pub(crate) fn to_be_replaced(target: &dyn SandboxFile) -> Result<Option<Self>, BoxError> {
        let Ok(file) = target.open() else { return Ok(None) };
        let is_whole = file.metadata()?.len() <= MAX_TEXT_BYTES;
        let mut bytes = Vec::new();
        file.take(if is_whole { MAX_TEXT_BYTES } else { SAMPLE_BYTES }).read_to_end(&mut bytes)?;
        if !is_whole && let Err(error) = str::from_utf8(&bytes) {
            // The sample may end in the middle of a character.
            if error.error_len().is_none() {
                bytes.truncate(error.valid_up_to());
            }
        }
        Self::decode(bytes).map(Some)
    }

    fn decode(bytes: Vec<u8>) -> Result<Self, BoxError> {
        let (encoding, bom_length) = Encoding::for_bom(&bytes).unwrap_or((UTF_8, 0));
        let has_bom = bom_length > 0;
        let decoded = crate::text::decode(&bytes);
        let (mut text, storage) =
            match (encoding == UTF_8, decoded.is_lossy) {
                (true, false) => (decoded.text.into_owned(), Storage::Utf8 { has_bom }),
                (true, true) => (keeping_raw_bytes(&bytes[bom_length..]), Storage::Unknown { has_bom }),
                (false, false) => (decoded.text.into_owned(), Storage::Utf16(encoding)),
                (false, true) => return Err(
                    "this file is marked as UTF-16 but is not valid UTF-16, so it cannot be changed safely"
                        .into(),
                ),
            };
        // Source code may hold a stray NUL, but not as many as this.
        if text.bytes().filter(|byte| *byte == 0).count() * 20 > text.len() {
            return Err(
                "this file is binary, or UTF-16 with no byte order mark, so it cannot be changed as text; \
                to replace it, delete it first"
                    .into(),
            );
        }
        let ends_lines_with_cr = !text.contains('\n') && text.contains('\r');
        if ends_lines_with_cr {
            text = text.replace('\r', "\n");
        }
        Ok(Self { text, storage, ends_lines_with_cr })
    }

    pub(crate) fn has_known_encoding(&self) -> bool {
        !matches!(self.storage, Storage::Unknown { .. })
    }

    /// The bytes of this file with `text` in place of its own.
    pub(crate) fn encode(&self, mut text: String) -> Result<Vec<u8>, BoxError> {
        if self.ends_lines_with_cr {
            text = text.replace("\r\n", "\r").replace('\n', "\r");
        }
        let has_bom = match self.storage {
            Storage::Utf8 { has_bom } | Storage::Unknown { has_bom } => has_bom,
            Storage::Utf16(_) => true,
        };
        if has_bom && !text.starts_with('\u{feff}') {
            text.insert(0, '\u{feff}');
        }
        match self.storage {
            Storage::Utf8 { .. } => Ok(text.into_bytes()),
            Storage::Utf16(encoding) => {
                let to_bytes = if encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes };
                Ok(text.encode_utf16().flat_map(to_bytes).collect())
            }
            Storage::Unknown { .. } => self.restoring_raw_bytes(&text),
        }
    }

    fn restoring_raw_bytes(&self, text: &str) -> Result<Vec<u8>, BoxError> {
        let held: std::collections::HashSet<char> = self.text.chars().filter(|c| !c.is_ascii()).collect();
        let mut bytes = Vec::with_capacity(text.len());
        for (index, c) in text.char_indices() {
            let is_bom = index == 0 && c == '\u{feff}';
            if let Some(byte) = raw_byte(c) {
                bytes.push(byte);
            } else if c.is_ascii() || is_bom || held.contains(&c) {
                bytes.extend(c.encode_utf8(&mut [0; 4]).as_bytes());
            } else {
                return Err(format!(
                    "this file is not UTF-8 and does not name its encoding, so `{c}` cannot be written to it; \
                     keep to ASCII, or use a command that knows the encoding, such as iconv"
                )
                .into());
            }
        }
        Ok(bytes)
    }
}

/// The byte that this character stands for, in the text of a file that is not UTF-8.
pub(crate) fn raw_byte(c: char) -> Option<u8> {
    u8::try_from(u32::from(c).checked_sub(RAW_BYTE_BASE)?).ok()
}

fn keeping_raw_bytes(bytes: &[u8]) -> String {
    let stand_in = |byte: &u8| char::from_u32(RAW_BYTE_BASE + u32::from(*byte));
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            if raw_byte(c).is_some() {
                // A real character from that range is held as its bytes too, so that it comes back whole.
                text.extend(c.encode_utf8(&mut [0; 4]).as_bytes().iter().filter_map(stand_in));
            } else {
                text.push(c);
            }
        }
        text.extend(chunk.invalid().iter().filter_map(stand_in));
    }
    text
}
