//! From the flags of `run` and `map` to a launch, a schema and a running instance.

use std::fs::File;
use std::io::{self, Read};

use broodline::app::{Instance, InstanceBuilder, Launch, LaunchOptions};
use broodline::config::Config;
use broodline::limits::MAX_SCHEMA_BYTES;
use broodline::{BoxError, Row};
use serde_json::Value;

use crate::error::CliError;
use crate::flags::TaskOptions;
use crate::ui::terminal;

/// This leaves room for a file's indentation, which the kernel's limit does not count.
const MAX_SCHEMA_FILE_BYTES: u64 = 10 * MAX_SCHEMA_BYTES as u64;

pub(crate) fn options(flags: &TaskOptions) -> LaunchOptions {
    let mut options = LaunchOptions::new(&flags.agent);
    options.model = flags.model.clone();
    options.base_url = flags.base_url.clone();
    options.thinking = flags.thinking;
    options
}

/// Checks the flags against the config, and prints the launch's warnings.
pub(crate) fn prepare(
    config: &Config,
    flags: &TaskOptions,
    earlier: Option<&Row>,
) -> Result<Launch, CliError> {
    let launch = Launch::new(config, &options(flags), earlier)?;
    terminal::warn(launch.warnings());
    Ok(launch)
}

/// Starts an instance, and prints its warnings.
pub(crate) async fn start(builder: InstanceBuilder) -> Result<Instance, CliError> {
    let instance = builder.start().await?;
    terminal::warn(instance.warnings());
    Ok(instance)
}

/// Reads `--schema`, which is either a file or the JSON itself.
pub(crate) fn schema(flags: &TaskOptions) -> Result<Option<Value>, CliError> {
    let Some(given) = flags.schema.as_deref() else { return Ok(None) };
    let is_inline = given.trim_start().starts_with('{');
    let read = || -> Result<Value, BoxError> {
        let text = if is_inline {
            given.into()
        } else {
            io::read_to_string(File::open(given)?.take(MAX_SCHEMA_FILE_BYTES + 1))?
        };
        if text.len() as u64 > MAX_SCHEMA_FILE_BYTES {
            return Err(format!("a schema may have at most {MAX_SCHEMA_BYTES} bytes").into());
        }
        Ok(serde_json::from_str(&broodline::text::decode(&text).text)?)
    };
    let name = if is_inline { "given" } else { given };
    read().map(Some).map_err(|cause| CliError::Usage(format!("cannot use the schema {name}: {cause}")))
}
