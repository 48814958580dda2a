//! The tools for images, PDF files and pages that are shown to the user.

pub(super) mod canvas;
pub(super) mod images;
#[cfg(feature = "pdf")]
pub(super) mod pdf;
