//! Finds the line of a script at which an error is reported.

use parking_lot::Mutex;

use crate::workflow::Error;

const MAX_MESSAGE_BYTES: usize = 10_000;

/// Both the script's thread and its engine have this, so a script that no longer answers has a place too.
pub(super) struct Locator {
    file: String,
    /// The place of the last call whose result the script got.
    resumed_at: Mutex<Option<String>>,
}

impl Locator {
    pub(super) fn new(file: &str) -> Self {
        Self { file: file.into(), resumed_at: Mutex::default() }
    }

    pub(super) fn file(&self) -> &str {
        &self.file
    }

    /// Notes that the script got the result of the call that has this stack.
    pub(super) fn resume_at(&self, stack: &str) {
        *self.resumed_at.lock() = stack.lines().find_map(place_of);
    }

    /// Places an error at the innermost frame that is in a script, or else where the script last went on.
    pub(super) fn locate(&self, message: String, stack: &str) -> Error {
        let message = shortened(message);
        let (place, message) = match (stack.lines().find_map(place_of), self.resumed_at.lock().clone()) {
            (Some(place), _) => (place, message),
            (None, Some(place)) => (place, format!("after this call returned, {message}")),
            (None, None) => (self.file.clone(), message),
        };
        Error::Script { place: shortened(place), message }
    }
}

/// Reads `FILE:LINE` from a frame, which is `at NAME (FILE:LINE:COLUMN)` or `at FILE:LINE:COLUMN`.
fn place_of(frame: &str) -> Option<String> {
    let frame = frame.trim().strip_prefix("at ")?;
    let position = match frame.strip_suffix(')') {
        Some(frame) => frame.split_once(" (")?.1,
        None => frame,
    };
    let (place, _column) = position.rsplit_once(':')?;
    // The engine's own sources, such as the text given to `JSON.parse`, have names in angle brackets too.
    (!place.starts_with('<')).then(|| place.into())
}

pub(super) fn shortened(mut text: String) -> String {
    if text.len() > MAX_MESSAGE_BYTES {
        text.truncate(text.floor_char_boundary(MAX_MESSAGE_BYTES));
        text.push('…');
        text.shrink_to_fit();
    }
    text
}
