//! A new session, and what it begins with besides its task. The JSON of that is part of the stored format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::limits::check_name;
use crate::text::fenced;
use crate::{Error, Image, Message, Spec, is_default};

/// A session that is ready to be stored.
#[derive(Clone, Debug)]
pub(crate) struct NewSession {
    pub(crate) spec: Spec,
    pub(crate) attachments: Attachments,
}

/// What goes with a task.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Attachments {
    /// Files, as they are appended to the task.
    pub(crate) text: String,
    pub(crate) images: Vec<Image>,
    pub(crate) fork: Option<Fork>,
}

/// A parent's history, for its child to begin with.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fork {
    pub(crate) messages: Vec<Message>,
    /// The child numbers its replies on from here, so that no two calls in its history share an id.
    pub(crate) replies: u32,
    /// What the parent's tools remembered of those messages.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) memos: BTreeMap<String, String>,
}

impl Attachments {
    /// Adds a text or an image.
    pub(crate) fn add(&mut self, name: &str, bytes: Vec<u8>) -> Result<(), Error> {
        check_name("name of an attachment", name)?;
        if Image::media_type_of(&bytes).is_some() {
            self.images.push(Image::new(&bytes)?);
            self.text += &format!("\n\n[The image {name:?} is attached.]");
        } else {
            let text = String::from_utf8(bytes).map_err(|_| {
                Error::Invalid(format!("the attachment {name:?} is neither UTF-8 text nor an image"))
            })?;
            self.text += &format!("\n\n[The file {name:?} is attached.]\n{}", fenced("attachment", &text));
        }
        Ok(())
    }
}
