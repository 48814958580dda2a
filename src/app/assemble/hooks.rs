//! The hooks of `[[hooks]]`.

use super::SetIfSome;
use crate::Builder;
use crate::config::{Config, ConfigDuration};
use crate::hooks::CommandHook;

pub(in crate::app) fn add(mut builder: Builder, config: &Config) -> Builder {
    for table in &config.hooks {
        let name = table.name.clone().unwrap_or_else(|| format!("{:.60}", table.command.to_string()));
        let hook = CommandHook::new(name, table.on.clone(), table.command.words(&config.source))
            .folder(config.source.directory())
            .tools(&table.tools)
            .pass_env(&table.pass_env)
            .set_if_some(table.timeout.map(ConfigDuration::or_unlimited), CommandHook::timeout);
        builder = builder.hook(hook);
    }
    builder
}
