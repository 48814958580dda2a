//! Google's Gemini.

pub(super) mod picture;
mod request;
mod stream;

use super::call::Call;
use crate::{ErrorClass, ModelError, Reply};

pub(super) async fn send(call: Call<'_>) -> Result<Reply, ModelError> {
    let path = path(&call.model.id, "streamGenerateContent")?;
    call.stream(&path, "alt=sse", request::body(call), stream::Parts::default()).await
}

/// The id goes into the path, and a model may have chosen it.
pub(super) fn path(id: &str, method: &str) -> Result<String, ModelError> {
    if !id.chars().all(|c| c.is_ascii_alphanumeric() || "-._@".contains(c)) {
        return Err(ModelError::new(
            ErrorClass::ModelNotFound,
            format!("`{id}` is not the id of a Gemini model"),
        ));
    }
    Ok(format!("models/{id}:{method}"))
}
