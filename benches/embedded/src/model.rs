use broodline::{Model, ModelError, Reply, Request, async_trait};
use futures_util::future::BoxFuture;

/// Unlike the scripted model of the test kit, this one keeps no copy of each request.
pub(crate) struct FnModel<F>(F);

pub(crate) fn model<F: Fn(Request<'_>) -> BoxFuture<'_, Reply>>(reply: F) -> FnModel<F> {
    FnModel(reply)
}

#[async_trait]
impl<F: Fn(Request<'_>) -> BoxFuture<'_, Reply> + Send + Sync + 'static> Model for FnModel<F> {
    fn name(&self) -> &str {
        "local/m"
    }

    async fn call(&self, request: Request<'_>) -> Result<Reply, ModelError> {
        Ok(self.0(request).await)
    }
}

pub(crate) fn spawn_and_join(children: usize) -> Reply {
    let spawn = |reply: Reply, _| reply.and_call("sessions_spawn", r#"{"task": "child"}"#);
    (0..children).fold(Reply::default(), spawn).and_call("sessions_yield", "{}")
}
