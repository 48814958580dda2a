//! `[memory]`.

use std::path::{Path, PathBuf};

use serde::Deserialize;

use super::{Config, Providers};
use crate::context::memory::{Embedder, Notes, Recall, SaveNotes};
use crate::providers::Provider;
use crate::{BoxError, Builder, Settings, async_trait};

const LOCAL: &str = "local";

#[derive(Clone, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct MemoryTable {
    embeddings: Option<String>,
    threshold: Option<f32>,
    model_folder: Option<String>,
    recall: bool,
    save_before_compaction: bool,
}

struct Endpoint {
    name: String,
    id: String,
    provider: Provider,
    threshold: Option<f32>,
}

#[async_trait]
impl Embedder for Endpoint {
    fn name(&self) -> &str {
        &self.name
    }

    fn threshold(&self) -> f32 {
        self.threshold.unwrap_or(0.3)
    }

    async fn embed(&self, texts: &[String]) -> Result<Vec<Vec<f32>>, BoxError> {
        Ok(self.provider.embed(&self.id, texts).await?)
    }
}

pub(super) fn index_folder(state: &Path) -> PathBuf {
    state.join("memory-index")
}

fn is_local(name: &str) -> bool {
    name.trim().eq_ignore_ascii_case(LOCAL)
}

impl Config {
    /// The embedding model, if it is a provider's.
    pub(super) fn remote_embeddings(&self) -> Option<&str> {
        self.memory.as_ref()?.embeddings.as_deref().filter(|name| !is_local(name))
    }

    /// `None` if it is not configured and there are no notes, since every request would pay for its tools.
    pub(super) fn notes(&self, state: &Path, providers: &Providers) -> Result<Option<Notes>, String> {
        // A tree may be resumed from anywhere, and its workspace is most often beside its config or its state.
        let folders = [
            self.workspace.as_deref().unwrap_or(Path::new(".")),
            self.source.folder(),
            state.parent().unwrap_or(state),
        ];
        let has_notes = || {
            folders.iter().any(|folder| {
                ["MEMORY.md", "memory.md", "memory"].iter().any(|name| folder.join(name).exists())
            })
        };
        let (notes, in_table) = (Notes::new(".", index_folder(state)), |fault| format!("[memory] {fault}"));
        let Some(table) = &self.memory else { return Ok(has_notes().then_some(notes)) };
        if table.threshold.is_some_and(|threshold| !(0.0..1.0).contains(&threshold)) {
            return Err(in_table("threshold must be at least 0 and below 1".into()));
        }
        if table.threshold.is_some() && self.remote_embeddings().is_none() {
            return Err(in_table("threshold is only for the embeddings of a provider".into()));
        }
        Ok(Some(match &table.embeddings {
            None => notes,
            Some(name) if is_local(name) => {
                with_local_model(notes, table.model_folder.as_ref().map(|folder| self.path(folder)))
                    .map_err(in_table)?
            }
            Some(name) => {
                let (provider, id) =
                    self.split_model(name).map_err(|cause| in_table(format!("embeddings: {cause}")))?;
                let (name, id) = (format!("{provider}/{id}"), id.into());
                let provider = providers
                    .provider(&provider, &Settings::new())
                    .map_err(|cause| in_table(format!("embeddings: {cause}")))?;
                notes.embedder(Endpoint { name, id, provider, threshold: table.threshold })
            }
        }))
    }

    pub(super) fn hook_notes(&self, builder: Builder, notes: &Notes) -> Builder {
        let table = self.memory.clone().unwrap_or_default();
        let builder = if table.recall { builder.hook(Recall::new(notes.clone())) } else { builder };
        if table.save_before_compaction { builder.hook(SaveNotes::new(notes.clone())) } else { builder }
    }
}

#[cfg(feature = "local-embeddings")]
fn with_local_model(notes: Notes, folder: Option<PathBuf>) -> Result<Notes, String> {
    use crate::context::memory::MiniLm;
    let cache = std::env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
    let cache = cache.or_else(|| Some(std::env::home_dir()?.join(".cache")));
    let fetched = || Some(MiniLm::new(cache?.join("broodline/all-MiniLM-L6-v2")).fetch_from(MiniLm::HUB));
    Ok(notes.embedder(folder.map(MiniLm::new).or_else(fetched).ok_or("needs a `model_folder`")?))
}

#[cfg(not(feature = "local-embeddings"))]
fn with_local_model(_: Notes, _: Option<PathBuf>) -> Result<Notes, String> {
    Err(format!("embeddings = \"{LOCAL}\" needs a build with `--features local-embeddings`"))
}
