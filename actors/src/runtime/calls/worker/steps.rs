//! The recorded steps of a worker's function.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::context::Context;
use super::exchange::{Answer, Call};
use super::waits::read_value;
use crate::limits::MAX_TEXT_BYTES;
use crate::machine::OperationOutcome;
use crate::types::error::{is_incompatible, with_causes};
use crate::types::operation::stored_name;
use crate::{BoxError, Error};

impl Context {
    /// Runs `work` and records its result. A later run gets that result, and does not run `work`.
    ///
    /// If `work` is interrupted, or fails with [`Error::StepFailed`], nothing is recorded and the next step of this
    /// name runs it again. Its argument is an idempotency key that is the same each time, for a service that can tell
    /// a repeat.
    ///
    /// A step is found by its name alone, after a checkpoint too. So each needs a name of its own, as in
    /// `format!("fetch {url}")`. The result stands for the waits and spawns inside `work` too.
    ///
    /// ```
    /// use broodline_actors::{Context, Supervisor, store::Memory};
    ///
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), broodline_actors::Error> {
    /// let supervisor = Supervisor::builder(Memory::new())
    ///     .worker("order", |cx: Context, seats: u32| async move {
    ///         let price = cx.step("quote", |_| async move { Ok(seats * 25) }).await?;
    ///         Ok(cx.once("charge", |key| async move { Ok(format!("charged {price} as {key}")) }).await?)
    ///     })
    ///     .start()
    ///     .await?;
    /// let receipt: String = supervisor.spawn_worker("order", 2).await?.output().await?;
    /// assert!(receipt.starts_with("charged 50 as "));
    /// # Ok(())
    /// # }
    /// ```
    #[doc(alias = "activity", alias = "side_effect")]
    pub async fn step<T, F>(
        &self,
        name: impl Into<String>,
        work: impl FnOnce(String) -> F,
    ) -> Result<T, Error>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, BoxError>>,
    {
        self.run_step(name.into(), false, work).await
    }

    /// A [step](Self::step) that never runs twice. Its start is recorded first, and so is its failure.
    ///
    /// If it was interrupted, every later call gives [`Error::OutcomeUnknown`]. Find out what happened by the
    /// idempotency key, in a [`step`](Self::step) of the same name, whose result then stands for this one's.
    #[doc(alias = "at_most_once")]
    pub async fn once<T, F>(
        &self,
        name: impl Into<String>,
        work: impl FnOnce(String) -> F,
    ) -> Result<T, Error>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, BoxError>>,
    {
        self.run_step(name.into(), true, work).await
    }

    async fn run_step<T, F>(
        &self,
        name: String,
        is_once: bool,
        work: impl FnOnce(String) -> F,
    ) -> Result<T, Error>
    where
        T: Serialize + DeserializeOwned,
        F: Future<Output = Result<T, BoxError>>,
    {
        let id: Arc<str> = stored_name("step's name", &name, &self.runtime.catalog.secrets)?.into();
        // The name stays taken while this call is open, and for good once its value is read.
        let mut call = self.driver.call(Call::Step { name: Arc::clone(&id), is_once });
        let answer = match call.answer().await {
            Answer::Run(idempotency_key) => {
                let outcome = match self.driver.run_step(Arc::clone(&id), work(idempotency_key)).await {
                    Err(error) if !is_once && is_incompatible(&error) => {
                        return Err(Error::incompatible(with_causes(&error)));
                    }
                    result => self.outcome_of(result),
                };
                if is_once || matches!(outcome, OperationOutcome::Value(_)) {
                    self.driver.call(Call::EndStep(id, outcome)).answer().await
                } else {
                    Answer::Ended(outcome)
                }
            }
            answer => answer,
        };
        match answer {
            Answer::Ended(OperationOutcome::Failed(message)) => {
                Err(Error::StepFailed { name, message: message.to_string() })
            }
            Answer::Unknown(idempotency_key) => Err(Error::OutcomeUnknown { name, idempotency_key }),
            // The first run reads the stored form too, so that it sees what every later run will.
            answer => read_value(answer, &format!("step `{name}`")).inspect(|_| call.mark_read()),
        }
    }

    fn outcome_of(&self, result: Result<impl Serialize, BoxError>) -> OperationOutcome {
        let json = result.map_err(|error| with_causes(&error)).and_then(|value| {
            crate::json::encode(&value)
                .map_err(|error| format!("its result cannot be stored as JSON: {error}"))
        });
        let secrets = &self.runtime.catalog.secrets;
        match json {
            Ok(text) | Err(text) if text.len() > MAX_TEXT_BYTES => {
                OperationOutcome::Failed(Error::TooLarge { what: "result" }.to_string().into())
            }
            Ok(json) => OperationOutcome::Value(secrets.redacted(json).into()),
            Err(message) => OperationOutcome::Failed(secrets.redacted(message).into()),
        }
    }
}
