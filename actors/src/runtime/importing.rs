//! The writes of an import, after which nothing starts.

use super::journal::Sequel;
use super::{Runtime, encode_post, refused};
use crate::machine::Mail;
use crate::store::{Ack, Post, Refusal, Write};
use crate::{Error, SessionId, Spec};

impl Runtime {
    pub(crate) fn stop_for(session: SessionId) -> Result<Post, Error> {
        encode_post(session, &Mail::Stop)
    }

    /// Gives what the last of them gave. All are sent before any is awaited, so they keep their order and share a batch.
    pub(crate) async fn write_past(&self, spec: &Spec, writes: Vec<Write>) -> Result<Ack, Error> {
        if self.is_stopping() {
            return Err(self.why_stopped());
        }
        let answers: Vec<_> =
            writes.into_iter().map(|write| self.send_to_journal(write, Sequel::Past)).collect();
        let mut last = Ack::Done;
        for answer in answers {
            last = answer.await.map_err(|_| self.why_stopped())?.map_err(|refusal| match refusal {
                Refusal::KeyTaken | Refusal::Fenced | Refusal::Unread | Refusal::Conflict => {
                    Error::OwnedElsewhere { key: spec.key.clone() }
                }
                other => refused(other, spec),
            })?;
        }
        Ok(last)
    }
}
