//! `[tools]`, and an agent's `tools`: which tools sessions get.

use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{Error as _, MapAccess, SeqAccess, Visitor, value};
use serde::{Deserialize, Deserializer};

use crate::Profile;
use crate::config::values::{Keyword, Names};

/// Each nested table has the same keys, and applies to fewer sessions.
#[derive(Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct PolicyTable {
    /// The set of tools to begin with.
    pub(crate) profile: Option<Keyword<Profile>>,
    /// Tools to add to the profile's.
    pub(crate) also_allow: Names,
    /// The only tools to keep.
    pub(crate) allow: Names,
    /// Tools to remove.
    pub(crate) deny: Names,
    /// Narrower rules, by provider or model.
    pub(crate) providers: BTreeMap<String, PolicyTable>,
    /// Narrower rules, by channel.
    pub(crate) channels: BTreeMap<String, PolicyTable>,
    /// Rules for tasks that do not come from the owner.
    pub(crate) guests: Option<Box<PolicyTable>>,
    /// Rules for sandboxed agents.
    pub(crate) sandbox: Option<Box<PolicyTable>>,
    /// Rules for the sessions below a root.
    pub(crate) subagents: Option<Box<PolicyTable>>,
}

/// A bare list is short for a table with that `allow`.
pub(super) fn list_or_table<'de, D: Deserializer<'de>>(from: D) -> Result<PolicyTable, D::Error> {
    from.deserialize_any(ListOrTable)
}

pub(super) fn list_or_table_schema(generator: &mut SchemaGenerator) -> Schema {
    json_schema!({"anyOf": [generator.subschema_for::<Vec<String>>(), generator.subschema_for::<PolicyTable>()]})
}

struct ListOrTable;

impl<'de> Visitor<'de> for ListOrTable {
    type Value = PolicyTable;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a list of tools, or a table with `allow` and `deny`")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<PolicyTable, A::Error> {
        let allow = Vec::<String>::deserialize(value::SeqAccessDeserializer::new(list))?;
        if allow.is_empty() {
            return Err(A::Error::custom(
                "an empty list is ambiguous; for no tools, write { deny = [\"*\"] }",
            ));
        }
        Ok(PolicyTable { allow: Names(allow), ..PolicyTable::default() })
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<PolicyTable, A::Error> {
        PolicyTable::deserialize(value::MapAccessDeserializer::new(table))
    }
}
