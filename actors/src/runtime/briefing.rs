//! What hooks add to a prompt at the start of a task. It is stored once under the hash of its content, and a spec holds
//! only that, so a prompt stays the same from turn to turn and across restarts, and children share their root's.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::journal::Sequel;
use super::{Runtime, encode};
use crate::catalog::SessionSetup;
use crate::limits::MAX_TEXT_BYTES;
use crate::machine::PromptSetup;
use crate::store::{NoteSwap, Query, StoreError, Write};
use crate::{Advice, Error, HookContext, HookPoint, Moment, PromptPart, Spec, Timestamp};

const PREFIX: &str = "prompt ";
/// A prompt is stored before the commit that names it, so in between only its age shows that it is in use.
const RENEWED_AFTER: Duration = Duration::from_secs(10 * 60);
const KEPT_FOR: Duration = Duration::from_secs(60 * 60);

#[derive(Serialize, Deserialize)]
struct Stored {
    taken_at: Timestamp,
    parts: Vec<PromptPart>,
}

impl Runtime {
    pub(super) async fn setup(&self, spec: &Spec) -> Result<Arc<SessionSetup>, StoreError> {
        match self.catalog.cached_setup(spec) {
            Some(setup) => Ok(setup),
            None => Ok(self.catalog.setup(spec, &Box::pin(self.parts(spec)).await?)),
        }
    }

    pub(crate) async fn parts(&self, spec: &Spec) -> Result<Vec<PromptPart>, StoreError> {
        let Some(version) = &spec.briefing else { return Ok(Vec::new()) };
        let stored = self.stored_prompt(&format!("{PREFIX}{version}")).await?;
        if stored.is_none() {
            tracing::warn!(session = %spec.id, "its prompt is missing from the store, until its root's next task");
        }
        Ok(stored.map(|stored| stored.parts).unwrap_or_default())
    }

    /// One that cannot be read is as good as missing, and the next task that has the same prompt stores it again.
    async fn stored_prompt(&self, name: &str) -> Result<Option<Stored>, StoreError> {
        Ok(self.store.note(name).await?.and_then(|note| serde_json::from_str(&note).ok()))
    }

    /// Gives how many it removed.
    pub(crate) async fn forget_unused_prompts(&self) -> Result<usize, Error> {
        let notes = self.store.notes(PREFIX).await?;
        let rows = self.store.rows(Query::All).await?;
        let used: HashSet<_> =
            rows.iter().filter_map(|row| Some(format!("{PREFIX}{}", row.spec.briefing.as_ref()?))).collect();
        let mut removed = 0;
        for (name, body) in notes.into_iter().filter(|(name, _)| !used.contains(name)) {
            let stored = serde_json::from_str::<Stored>(&body).ok();
            if stored.is_none_or(|stored| Timestamp::now().since(stored.taken_at) > KEPT_FOR) {
                removed += usize::from(self.swap_note(NoteSwap::new(name, Some(body), None)).await?);
            }
        }
        Ok(removed)
    }
}

/// What the guards at the start of a task came to.
pub(crate) struct Briefed {
    pub(crate) briefing: PromptSetup,
    pub(crate) parts: Vec<PromptPart>,
    pub(crate) setup: Arc<SessionSetup>,
}

impl HookContext {
    /// It stores nothing but the parts.
    pub(super) async fn brief(self, task: String) -> Result<Briefed, String> {
        let runtime = Arc::clone(&self.runtime);
        let mut inherited = match self.spec.parent {
            Some(_) => runtime.parts(&self.spec).await.map_err(|error| error.to_string())?,
            None => Vec::new(),
        };
        inherited.retain(|part| part.depth.is_none());
        let briefed = self.gather(task, inherited).await?;
        let store = async {
            let Some(name) = briefed.briefing.version.as_ref().map(|version| format!("{PREFIX}{version}"))
            else {
                return Ok(());
            };
            let taken_at = Timestamp::now();
            if runtime
                .stored_prompt(&name)
                .await?
                .is_none_or(|old| taken_at.since(old.taken_at) > RENEWED_AFTER)
            {
                drop(
                    runtime
                        .submit(
                            Write::Note {
                                name,
                                body: encode(&Stored { taken_at, parts: briefed.parts.clone() })?,
                            },
                            Sequel::None,
                        )
                        .await?,
                );
            }
            Ok::<_, Error>(())
        };
        store.await.map_err(|error| error.to_string()).map(|()| briefed)
    }

    /// Puts words that come in mid-task to the same guards. The model, prompt and settings stay as the task began with
    /// them, so only a refusal counts.
    pub(super) async fn screen(self, text: String) -> Result<(), String> {
        let catalog = &self.runtime.catalog;
        for point in catalog.task_guard_points(&self.spec) {
            let moment = self.task_moment(point, text.clone(), true);
            for hooked in catalog.hooks.for_task(point, &self.spec) {
                drop(self.ask(hooked, &moment).await?);
            }
        }
        Ok(())
    }

    fn task_moment(&self, point: HookPoint, task: String, mid_task: bool) -> Moment {
        let catalog = &self.runtime.catalog;
        match point {
            HookPoint::BeforeModelResolve => {
                Moment::BeforeModelResolve { task, model: self.spec.model.clone(), mid_task }
            }
            HookPoint::BeforeSnapshot => Moment::BeforeSnapshot { task, mid_task },
            _ => {
                let tools =
                    catalog.agents.get(&self.spec.agent).into_iter().flat_map(|agent| agent.tool_names());
                let tools = tools.filter(|tool| catalog.policy(&self.spec).removal(tool).is_none());
                Moment::BeforePromptBuild { task, tools: tools.map(Into::into).collect(), mid_task }
            }
        }
    }

    pub(crate) async fn gather(
        mut self,
        task: String,
        mut parts: Vec<PromptPart>,
    ) -> Result<Briefed, String> {
        let (runtime, mut briefing) = (Arc::clone(&self.runtime), PromptSetup::default());
        let catalog = &runtime.catalog;
        for point in catalog.task_guard_points(&self.spec) {
            for hooked in catalog.hooks.for_task(point, &self.spec) {
                let spec = &*self.spec;
                let moment = self.task_moment(point, task.clone(), false);
                let Advice { model, parts: more, context, settings, .. } = self.ask(hooked, &moment).await?;
                if let Some(model) = model.filter(|_| point == HookPoint::BeforeModelResolve) {
                    let model = catalog
                        .model(spec, &model)
                        .map_err(|error| format!("the hook `{}` failed: {error}", hooked.name))?;
                    briefing.model = Some(model.name().into());
                }
                let depth = (point != HookPoint::BeforeSnapshot).then_some(spec.depth);
                parts.extend(more.into_iter().map(|mut part| {
                    part.depth = depth.or(part.depth);
                    part
                }));
                briefing.context.extend(context);
                briefing.settings.extend(settings);
                briefing.apply_to(Arc::make_mut(&mut self.spec));
            }
        }
        parts.retain(|part| !part.text.trim().is_empty());
        let texts = parts
            .iter_mut()
            .map(|part| &mut part.text)
            .chain(&mut briefing.context)
            .chain(briefing.settings.values_mut());
        let redacted_bytes = |text: &mut String| {
            catalog.secrets.redact(text);
            text.len()
        };
        if texts.map(redacted_bytes).sum::<usize>() > MAX_TEXT_BYTES {
            return Err(format!(
                "what the hooks add to the prompt is over the limit of {MAX_TEXT_BYTES} bytes"
            ));
        }
        let content = encode(&parts).map_err(|error| error.to_string())?;
        briefing.version =
            (!parts.is_empty()).then(|| Uuid::new_v5(&Uuid::nil(), content.as_bytes()).simple().to_string());
        briefing.apply_to(Arc::make_mut(&mut self.spec));
        Ok(Briefed { setup: catalog.setup(&self.spec, &parts), briefing, parts })
    }
}
