//! The part of a task's prompt and settings that guard hooks decide.

use serde::{Deserialize, Serialize};

use crate::{Settings, Spec, is_default};

/// What the guard hooks set at the start of a task. Its JSON is part of the stored format.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PromptSetup {
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) version: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) model: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) settings: Settings,
    /// Text to add to the history after the task.
    #[serde(skip_serializing_if = "is_default")]
    pub(crate) context: Vec<String>,
}

impl PromptSetup {
    pub(crate) fn apply_to(&self, spec: &mut Spec) {
        spec.briefing.clone_from(&self.version);
        if let Some(model) = &self.model {
            spec.switch_model(model.clone());
        }
        spec.settings.extend(self.settings.clone());
    }
}
