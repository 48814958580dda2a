//! OpenAI's Chat Completions, as OpenAI and the many compatible servers speak it.

mod request;
mod stream;

use reqwest::header::{AUTHORIZATION, HeaderMap};

use super::HttpModel;
use super::transport::secret_header;
use crate::{ExposeSecret, ModelError, Reply, Request};

pub(super) async fn call(model: &HttpModel, request: Request<'_>) -> Result<Reply, ModelError> {
    let transport = &model.provider.transport;
    let mut headers = HeaderMap::new();
    if let Some(key) = request.key {
        headers.insert(AUTHORIZATION, secret_header(&format!("Bearer {}", key.expose_secret()))?);
    }
    let post = transport.post("chat/completions", headers, &request::Body::new(model, &request))?;
    transport.stream(post, stream::Chunks::new(|text| request.stream_text(text))).await
}
