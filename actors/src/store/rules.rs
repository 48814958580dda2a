//! The rules that decide what each [`Write`] does, as pure functions that every store shares.
//!
//! A store implements [`Store::write`](super::Store::write) by opening a transaction and doing three things for each
//! [segment](segments) of the batch:
//!
//! 1. It reads what [`BatchKeys`] names into a [`WorkingSet`], locking it against other writers.
//! 2. It calls [`apply`], which accepts or refuses each write.
//! 3. It stores the [`Changes`].
//!
//! Two duties stay with the store: recognising a batch that is sent again, and knowing which owners are alive.
//! [`Memory`](super::Memory) is the shortest complete example, and [`conformance`](super::conformance) tests the
//! result.
//!
//! ```
//! use broodline_actors::store::rules::{self, BatchKeys, WorkingSet};
//! use broodline_actors::store::{NoteSwap, Refusal, Write};
//!
//! let swap = |old: &str, new: &str| Write::Swap(NoteSwap::new("count", Some(old.into()), Some(new.into())), None);
//! let writes = [swap("1", "2"), swap("1", "3")];
//! assert!(BatchKeys::of(&writes).notes.contains("count"));
//!
//! let mut set = WorkingSet::default();
//! set.notes.insert("count".into(), "1".into());
//! let (results, changes) = rules::apply(set, &writes);
//! assert_eq!(results[1], Err(Refusal::Conflict));
//! assert_eq!(changes.notes["count"], Some("2"));
//! ```

mod apply;
mod changes;
mod head;
mod keys;
mod working_set;

pub use self::apply::apply;
pub use self::changes::{Changes, NewEntry, NewMail, SessionChange, TreeChange};
pub use self::head::Head;
pub use self::keys::BatchKeys;
pub use self::working_set::{HoldState, Owner, SessionState, TreeState, WorkingSet};
use super::Write;

/// Splits a batch into runs of writes that can share one working set. Most batches are a single segment.
///
/// A segment ends with each write that deletes a session or frees a key. Only the store knows a session's descendants,
/// so the next segment must read what is left.
pub fn segments(writes: &[Write]) -> impl Iterator<Item = &[Write]> {
    writes.split_inclusive(ends_segment)
}

fn ends_segment(write: &Write) -> bool {
    match write {
        Write::Delete(_) | Write::Rekey(_) => true,
        Write::Commit(commit) => !commit.deletes.is_empty(),
        Write::Swap(_, inner) => inner.as_deref().is_some_and(ends_segment),
        Write::Create(..)
        | Write::Enqueue(..)
        | Write::Claim(_)
        | Write::Post(_)
        | Write::Hold(_)
        | Write::Note { .. } => false,
    }
}
