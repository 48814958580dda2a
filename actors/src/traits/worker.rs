//! A kind of session whose body is a function.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{BoxError, Context};

type Function = dyn Fn(Context, &str) -> BoxFuture<'static, Result<String, BoxError>> + Send + Sync;

/// Its input and its output are JSON here.
pub(crate) struct Worker {
    /// Says what is wrong with an input, so that it is refused before anything is stored.
    pub(crate) vet: fn(&str) -> Result<(), String>,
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
        Self { vet: |input| parse::<I>(input).map(drop), run: Box::new(run) }
    }
}

fn parse<I: DeserializeOwned>(input: &str) -> Result<I, String> {
    serde_json::from_str(input)
        .map_err(|error| format!("the input is not the JSON that this worker takes: {error}"))
}
