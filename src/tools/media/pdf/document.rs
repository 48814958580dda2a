//! Parses an untrusted PDF on its own thread, with limits on stack, memory and time.

use std::cell::{Cell, OnceCell};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::{Arc, Weak};

use lopdf::{DecompressError, Document, Error, LoadOptions, Object, ObjectId};
use tokio::sync::{SemaphorePermit, oneshot};

use crate::BoxError;

/// What one stream may inflate to. Images are never inflated.
pub(super) const MAX_STREAM_BYTES: usize = 8 << 20;
/// The limit on numbers, names and similar values, which take over a hundred bytes each once parsed.
const MAX_VALUES: usize = 3_000_000;
const MAX_STREAMS: usize = 50_000;
const BASE_STACK_BYTES: usize = 16 << 20;
/// This is enough for a debug build. Stack that is never touched takes no memory.
const STACK_BYTES_PER_STREAM: usize = 32 << 10;
/// PDF readers look this far for the header.
const HEADER_BYTES: usize = 1_024;

const TOO_LARGE: &str = "this PDF is too large or too complex once unpacked; split it";
const ENCRYPTED: &str = "this PDF is encrypted, and cannot be read without its password";

// The parser's only hook is a plain function, so its state is thread-local.
thread_local! {
    static CALLER: OnceCell<Weak<()>> = const { OnceCell::new() };
    static VALUES: Cell<usize> = const { Cell::new(0) };
}

/// Unwinds the thread, which is the only way out of the parser. Unlike a panic, it prints nothing.
struct Halt;

/// Runs `work` on the parsed file. If this is dropped, the thread ends at its next [`halt_if_abandoned`].
pub(super) async fn parse_on_thread(
    bytes: Vec<u8>,
    permit: SemaphorePermit<'static>,
    work: impl FnOnce(&Document) -> Result<String, BoxError> + Send + 'static,
) -> Result<String, BoxError> {
    if !bytes[..bytes.len().min(HEADER_BYTES)].windows(5).any(|start| start == b"%PDF-") {
        return Err("this is not a PDF file".into());
    }
    let (streams, bytes) = tokio::task::spawn_blocking(|| (max_streams(&bytes), bytes)).await?;
    if streams > MAX_STREAMS {
        return Err(TOO_LARGE.into());
    }
    let (sender, answer) = oneshot::channel();
    let waiting = Arc::new(());
    let caller = Arc::downgrade(&waiting);
    let read = move || {
        let _held = permit;
        CALLER.with(|cell| drop(cell.set(caller)));
        let result = catch_unwind(AssertUnwindSafe(move || work(&load(&bytes)?)));
        let _ = sender.send(result.unwrap_or_else(|cause| {
            Err(if cause.is::<Halt>() { TOO_LARGE } else { "this PDF is damaged: the parser failed on it" }
                .into())
        }));
    };
    std::thread::Builder::new()
        .stack_size(BASE_STACK_BYTES + streams * STACK_BYTES_PER_STREAM)
        .spawn(read)?;
    answer.await?
}

pub(super) fn halt_if_abandoned() {
    if CALLER.with(|cell| cell.get().is_some_and(|caller| caller.strong_count() == 0)) {
        resume_unwind(Box::new(Halt));
    }
}

/// Lists the pages. This avoids `collect`, which would reserve room for as many pages as the file claims to have.
pub(super) fn pages(document: &Document) -> Vec<ObjectId> {
    let mut pages = Vec::new();
    document.page_iter().for_each(|page| pages.push(page));
    pages
}

pub(super) fn claimed_pages(document: &Document) -> Option<usize> {
    let tree = document.catalog().ok()?.get_deref(b"Pages", document).ok()?.as_dict().ok()?;
    tree.get_deref(b"Count", document).ok()?.as_i64().ok()?.try_into().ok()
}

/// A stream's `/Length` may refer to another stream, and the parser follows such a chain by recursion,
/// with no limit. However that name is escaped, it starts in one of these ways.
fn max_streams(bytes: &[u8]) -> usize {
    bytes.windows(3).filter(|start| matches!(*start, b"/Le" | b"/L#" | b"/#4")).count()
}

/// Parses the file. A second attempt ignores its cross-reference table, and scans for its objects.
fn load(bytes: &[u8]) -> Result<Document, BoxError> {
    for force_reconstruct in [false, true] {
        VALUES.set(0);
        let bounded = LoadOptions::with_max_decompressed_size(MAX_STREAM_BYTES);
        let options = LoadOptions { filter: Some(admit), force_reconstruct, ..bounded };
        match Document::load_mem_with_options(bytes, options) {
            Ok(document) if document.is_encrypted() => return Err(ENCRYPTED.into()),
            Ok(document) if document.page_iter().next().is_some() => return Ok(document),
            Ok(_) => {}
            Err(Error::InvalidPassword | Error::Decryption(_) | Error::UnsupportedSecurityHandler(_)) => {
                return Err(ENCRYPTED.into());
            }
            Err(error) if is_too_large(&error) => return Err(TOO_LARGE.into()),
            Err(error) => return Err(format!("this PDF is damaged: {error}").into()),
        }
    }
    Err("this PDF is damaged: no page was found in it".into())
}

pub(super) fn is_too_large(error: &Error) -> bool {
    matches!(error, Error::Decompress(DecompressError::MemoryLimitExceeded { .. }))
}

/// The parser bounds each stream, and this bounds their sum.
fn admit(id: ObjectId, object: &mut Object) -> Option<(ObjectId, Object)> {
    halt_if_abandoned();
    VALUES.set(VALUES.get() + weight(object));
    if VALUES.get() > MAX_VALUES {
        resume_unwind(Box::new(Halt));
    }
    Some((id, object.clone()))
}

fn weight(object: &Object) -> usize {
    let of_text = |bytes: &[u8]| bytes.len() / size_of::<Object>();
    let of_fields =
        |fields: &lopdf::Dictionary| fields.iter().map(|(name, it)| of_text(name) + weight(it)).sum();
    1 + match object {
        Object::Array(items) => items.iter().map(weight).sum(),
        Object::Dictionary(fields) => of_fields(fields),
        Object::Stream(stream) => of_fields(&stream.dict) + of_text(&stream.content),
        Object::String(bytes, _) | Object::Name(bytes) => of_text(bytes),
        _ => 0,
    }
}
