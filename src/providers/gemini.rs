//! Google's Gemini.

mod request;
mod stream;

use super::call::Call;
use crate::{ErrorClass, ModelError, Reply};

pub(super) async fn send(call: Call<'_>) -> Result<Reply, ModelError> {
    // The id goes into the path, and a model may have chosen it.
    let id = &call.model.id;
    if !id.chars().all(|c| c.is_ascii_alphanumeric() || "-._@".contains(c)) {
        return Err(ModelError::new(
            ErrorClass::ModelNotFound,
            format!("`{id}` is not the id of a Gemini model"),
        ));
    }
    call.stream(
        &format!("models/{id}:streamGenerateContent"),
        "alt=sse",
        request::body(call),
        stream::Parts::default(),
    )
    .await
}
