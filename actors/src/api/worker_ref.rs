//! Typed references to workers, with which the compiler checks a spawn's input and its output.

use std::marker::PhantomData;

use serde::de::DeserializeOwned;

use super::handle::Handle;
use crate::Error;
use crate::traits::worker::WorkerOptions;

/// A worker's name, tied to the types of its input and output. Use it wherever a worker's name is expected.
///
/// ```
/// use broodline_actors::{Supervisor, WorkerRef, store::Memory};
///
/// const LENGTH: WorkerRef<String, usize> = WorkerRef::new("length");
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), broodline_actors::Error> {
/// let builder = Supervisor::builder(Memory::new()).worker(LENGTH, |_, text| async move { Ok(text.len()) });
/// let supervisor = builder.start().await?;
/// assert_eq!(supervisor.spawn_worker(LENGTH, "four".to_owned()).await?.output().await?, 4);
/// # Ok(())
/// # }
/// ```
///
/// An input of another type does not compile:
///
/// ```compile_fail,E0277
/// # use broodline_actors::{Supervisor, WorkerRef};
/// const LENGTH: WorkerRef<String, usize> = WorkerRef::new("length");
///
/// fn start(supervisor: &Supervisor) {
///     let _ = supervisor.spawn_worker(LENGTH, true);
/// }
/// ```
#[derive(derive_more::Debug)]
#[debug("WorkerRef({:?})", self.name)]
pub struct WorkerRef<I, O> {
    name: &'static str,
    options: WorkerOptions,
    types: PhantomData<fn(I) -> O>,
}

impl<I, O> WorkerRef<I, O> {
    /// Refers to the worker with this name.
    pub const fn new(name: &'static str) -> Self {
        Self { name, options: WorkerOptions { version: 0, is_transparent: false }, types: PhantomData }
    }

    /// Numbers the code that is [added](crate::Builder::worker) under this reference. A run keeps the
    /// [version](crate::Context::version) under which it began, and waits while only older code is there. Default: 0.
    #[doc(alias = "patch", alias = "patched")]
    pub const fn version(mut self, version: u32) -> Self {
        self.options.version = version;
        self
    }

    /// Makes the worker that is [added](crate::Builder::worker) under this reference use up no
    /// [level](crate::Spec::level) of depth, so that its children may do whatever its parent's may.
    pub const fn transparent(mut self) -> Self {
        self.options.is_transparent = true;
        self
    }

    /// The worker's name.
    pub const fn name(self) -> &'static str {
        self.name
    }
}

impl<I, O> Clone for WorkerRef<I, O> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<I, O> Copy for WorkerRef<I, O> {}

/// Names a worker that can be spawned with an `I`: a string, or a [`WorkerRef`] whose input is `I` or what `I` borrows.
#[diagnostic::on_unimplemented(message = "`{Self}` does not name a worker that takes `{I}`")]
pub trait WorkerName<I> {
    /// What the spawn returns.
    type Handle: From<Handle>;

    #[doc(hidden)]
    fn into_name(worker: Self) -> String;
}

impl<I, S: Into<String>> WorkerName<I> for S {
    type Handle = Handle;

    fn into_name(worker: Self) -> String {
        worker.into()
    }
}

impl<I, O> WorkerName<I> for WorkerRef<I, O> {
    type Handle = TypedHandle<O>;

    fn into_name(worker: Self) -> String {
        worker.name.into()
    }
}

impl<I, O> WorkerName<&I> for WorkerRef<I, O> {
    type Handle = TypedHandle<O>;

    fn into_name(worker: Self) -> String {
        worker.name.into()
    }
}

/// Names a worker whose function takes an `I` and returns an `O`: a string, or a [`WorkerRef`] of those types.
#[diagnostic::on_unimplemented(message = "`{Self}` does not name a worker from `{I}` to `{O}`")]
pub trait WorkerSignature<I, O> {
    #[doc(hidden)]
    fn into_parts(worker: Self) -> (String, WorkerOptions);
}

impl<I, O, S: Into<String>> WorkerSignature<I, O> for S {
    fn into_parts(worker: Self) -> (String, WorkerOptions) {
        (worker.into(), WorkerOptions::default())
    }
}

impl<I, O> WorkerSignature<I, O> for WorkerRef<I, O> {
    fn into_parts(worker: Self) -> (String, WorkerOptions) {
        (worker.name.into(), worker.options)
    }
}

/// A [`Handle`] on a worker whose output is an `O`.
#[derive(derive_more::Debug)]
#[debug("{:?}", self.handle)]
pub struct TypedHandle<O> {
    handle: Handle,
    output: PhantomData<fn() -> O>,
}

impl<O: DeserializeOwned> TypedHandle<O> {
    /// Waits for the worker to complete, and returns its output.
    pub async fn output(&self) -> Result<O, Error> {
        self.handle.output().await
    }
}

impl<O> Clone for TypedHandle<O> {
    fn clone(&self) -> Self {
        self.handle.clone().into()
    }
}

impl<O> std::ops::Deref for TypedHandle<O> {
    type Target = Handle;

    fn deref(&self) -> &Handle {
        &self.handle
    }
}

impl<O> From<Handle> for TypedHandle<O> {
    fn from(handle: Handle) -> Self {
        Self { handle, output: PhantomData }
    }
}

impl<O> From<TypedHandle<O>> for Handle {
    fn from(typed: TypedHandle<O>) -> Self {
        typed.handle
    }
}
