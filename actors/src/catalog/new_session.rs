//! A session that is about to be stored, and the attachments that accompany its task.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::text::fenced;
use crate::types::validate::check_name;
use crate::{Error, Image, Message, Spec, is_default};

/// A resolved and validated spawn.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct NewSession {
    pub(crate) spec: Spec,
    pub(crate) attachments: Attachments,
}

/// What accompanies a task. Its JSON is part of the stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Attachments {
    /// The attached files, formatted as text to append to the task.
    pub(crate) text: String,
    pub(crate) images: Vec<Image>,
    pub(crate) fork: Option<Fork>,
}

/// A copy of a parent's history, with which its child starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fork {
    pub(crate) messages: Vec<Message>,
    /// The child continues numbering its replies from here, so that call ids in its history stay unique.
    pub(crate) replies: u32,
    /// The memos that the parent's tools had stored by then.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) memos: BTreeMap<String, String>,
}

impl Attachments {
    /// Adds a file, which must be UTF-8 text or an image.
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
