use serde::Deserialize;
use serde_json::{Value, json};

use super::family::normalise;
use super::provider::without_secrets;
use super::{Api, Provider, gemini};
use crate::{ErrorClass, Key, ModelError};

/// The most that Gemini takes at once.
const TEXTS_PER_REQUEST: usize = 100;

#[derive(Deserialize)]
struct Answer {
    #[serde(alias = "embeddings")]
    data: Vec<Embedding>,
}

#[derive(Deserialize)]
struct Embedding {
    /// Gemini gives none, and keeps the order.
    index: Option<usize>,
    #[serde(alias = "values")]
    embedding: Vec<f32>,
}

impl Provider {
    /// A vector for each text, in the same order, from the embedding model with this id.
    ///
    /// A key that is refused, limited or out of credit gives way to the next. Nothing else is tried
    /// again, and no budget is charged. Each request of 100 texts has the [idle timeout](Self::idle_timeout).
    pub async fn embed(&self, id: impl AsRef<str>, texts: &[String]) -> Result<Vec<Vec<f32>>, ModelError> {
        let id = normalise(&self.name, self.api, id.as_ref());
        let mut keys = self.keys.as_slice().iter();
        let (mut key, mut vectors) = (keys.next(), Vec::with_capacity(texts.len()));
        for batch in texts.chunks(TEXTS_PER_REQUEST) {
            vectors.extend(loop {
                match self.embed_batch(&id, batch, key).await {
                    Err(ModelError {
                        class: ErrorClass::Auth | ErrorClass::Billing | ErrorClass::RateLimit,
                        ..
                    }) if keys.len() > 0 => key = keys.next(),
                    result => break result?,
                }
            });
        }
        Ok(vectors)
    }

    async fn embed_batch(
        &self,
        id: &str,
        texts: &[String],
        key: Option<&Key>,
    ) -> Result<Vec<Vec<f32>>, ModelError> {
        let (path, body) = match self.api {
            Api::OpenAiChat | Api::OpenAiResponses => {
                ("embeddings".into(), json!({"model": id, "input": texts}))
            }
            Api::Gemini => {
                let request =
                    |text| json!({"model": format!("models/{id}"), "content": {"parts": [{"text": text}]}});
                let requests: Vec<_> = texts.iter().map(request).collect();
                (gemini::path(id, "batchEmbedContents")?, json!({"requests": requests}))
            }
            Api::Anthropic => {
                let message = "Anthropic's API has no embeddings; choose another provider";
                return Err(ModelError::new(ErrorClass::BadRequest, message));
            }
        };
        let secret = match key {
            Some(key) => Some(key.secret().await?),
            None => None,
        };
        let headers = self.headers(secret.as_ref(), key.is_some_and(Key::is_token))?;
        let answer = self.transport.post_json(&path, headers.clone(), body).await;
        in_order(answer.map_err(|error| without_secrets(error, &headers))?, texts.len()).ok_or_else(|| {
            let message =
                format!("{} did not give one vector for each text, all of one length", self.address());
            ModelError::new(ErrorClass::Server, message)
        })
    }
}

fn in_order(answer: Value, count: usize) -> Option<Vec<Vec<f32>>> {
    let Answer { mut data } = serde_json::from_value(answer).ok()?;
    data.sort_by_key(|item| item.index);
    let length = data.first()?.embedding.len();
    let fits = |(place, item): (usize, &Embedding)| {
        item.index.is_none_or(|index| index == place) && item.embedding.len() == length
    };
    let is_sound = data.len() == count && length > 0 && data.iter().enumerate().all(fits);
    is_sound.then(|| data.into_iter().map(|item| item.embedding).collect())
}
