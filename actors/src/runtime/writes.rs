//! Encodes values for the store, and translates its refusals into public errors.

use serde::Serialize;

use crate::machine::Mail;
use crate::store::{NoteSwap, Post, Refusal, Write};
use crate::{Error, SessionId, Spec};

pub(crate) fn encode(value: &impl Serialize) -> Result<String, Error> {
    crate::json::encode(value).map_err(unstorable)
}

/// Checks a spec or a progress, which the store encodes itself.
pub(crate) fn check_storable(value: &impl Serialize) -> Result<(), Error> {
    crate::json::check(value).map_err(unstorable)
}

fn unstorable(cause: serde_json::Error) -> Error {
    Error::Invalid(format!("a value cannot be stored: {cause}"))
}

pub(crate) fn encode_post(to: SessionId, mail: &Mail) -> Result<Post, Error> {
    Ok(Post { to, kind: mail.kind_as_sent(), body: encode(mail)? })
}

/// Makes the write conditional on the swap, if there is one.
pub(crate) fn with_swap(write: Write, swap: Option<NoteSwap>) -> Write {
    match swap {
        Some(swap) => Write::Swap(swap, Some(Box::new(write))),
        None => write,
    }
}

pub(crate) fn refusal_error(refusal: Refusal, spec: &Spec) -> Error {
    let key = spec.key.clone();
    match refusal {
        Refusal::TooLate => Error::TooLate { key },
        Refusal::Conflict => Error::Conflict,
        Refusal::InboxFull => Error::InboxFull { key },
        Refusal::OwnedElsewhere => Error::OwnedElsewhere { key },
        Refusal::Unfinished => Error::Unfinished { key },
        Refusal::Unknown => Error::UnknownTarget { target: key },
        other => Error::Internal(format!("the store answered {other:?} for {key}")),
    }
}
