//! The `canvas` tool, which shows the user a page or an image.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::limits::MAX_PAGE_BYTES;
use crate::tools::aliases;
use crate::tools::workspace::{Workspace, with_path};
use crate::{Arguments, BoxError, Image, Tool, ToolContext, ToolDefinition, async_trait};

/// `canvas {title, html, path}`: [presents](ToolContext::present) a page or a picture to whoever watches the session.
#[derive(Debug)]
pub struct Canvas(Workspace);

#[derive(Deserialize, JsonSchema)]
struct Parameters {
    #[schemars(skip)]
    action: Option<String>,
    title: Option<String>,
    /// HTML or SVG; scripts run, but nothing can be fetched
    html: Option<String>,
    /// Or a file: HTML, SVG or a picture
    path: Option<String>,
}

impl Canvas {
    /// Presents files from this workspace.
    pub fn new(workspace: Workspace) -> Self {
        Self(workspace)
    }

    async fn page_of(&self, path: String, cx: &ToolContext) -> Result<String, BoxError> {
        let bytes = self.0.load(cx, path.clone(), MAX_PAGE_BYTES as u64).await?;
        if Image::media_type_of(&bytes).is_none() {
            return String::from_utf8(bytes).map_err(|_| {
                with_path(&path)("it is neither UTF-8 text nor a PNG, JPEG, GIF or WebP picture")
            });
        }
        let image = Image::new(&bytes).map_err(with_path(&path))?;
        Ok(format!(
            r#"<img alt="" style="max-width:100%" src="data:{};base64,{}">"#,
            image.media_type(),
            image.base64()
        ))
    }
}

#[async_trait]
impl Tool for Canvas {
    fn definition(&self) -> ToolDefinition {
        ToolDefinition::of::<Parameters>("canvas", "Show the user a page or a picture.")
            .alias("path", &["target"])
            .alias("path", aliases::FILE)
            .ignoring_blanks()
    }

    fn replay_safe(&self) -> bool {
        true
    }

    fn sandbox(&self) -> Option<String> {
        self.0.sandbox_name()
    }

    async fn call(&self, arguments: Arguments<'_>, cx: &ToolContext) -> Result<String, BoxError> {
        let Parameters { action, title, html, path } = arguments.parse()?;
        if action.is_some_and(|action| action != "present") {
            return Err("The only action is `present`.".into());
        }
        let given = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
        cx.present(&match (given(html), given(path)) {
            (Some(html), None) => html,
            (None, Some(path)) => self.page_of(path, cx).await?,
            _ => return Err("Give either `html` or `path`.".into()),
        })?;
        Ok(format!("Presented {}.", given(title).as_deref().unwrap_or("it")))
    }
}
