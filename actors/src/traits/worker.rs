//! A worker, which is a session whose body is a Rust function rather than a model.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{BoxError, Context};

type Function = dyn Fn(Context, &str) -> BoxFuture<'static, Result<String, BoxError>> + Send + Sync;

/// A worker's function with its types erased, so that its input and output are JSON text.
pub(crate) struct Worker {
    /// Checks an input, so that a bad one is refused before anything is stored.
    pub(crate) validate_input: fn(&str) -> Result<(), InvalidInput>,
    pub(crate) run: Box<Function>,
}

impl Worker {
    pub(crate) fn new<I, O, F>(function: impl Fn(Context, I) -> F + Send + Sync + 'static) -> Self
    where
        I: DeserializeOwned,
        O: Serialize,
        F: Future<Output = Result<O, BoxError>> + Send + 'static,
    {
        let run = move |cx, input: &str| {
            let work = parse(input).map(|input| function(cx, input));
            async move {
                let output = work?.await?;
                crate::json::encode(&output)
                    .map_err(|error| format!("the output cannot be stored as JSON: {error}").into())
            }
            .boxed()
        };
        Self { validate_input: |input| parse::<I>(input).map(drop), run: Box::new(run) }
    }
}

#[derive(Debug, thiserror::Error)]
#[error("the input is not the JSON that this worker takes: {0}")]
pub(crate) struct InvalidInput(serde_json::Error);

fn parse<I: DeserializeOwned>(input: &str) -> Result<I, InvalidInput> {
    serde_json::from_str(input).map_err(InvalidInput)
}
