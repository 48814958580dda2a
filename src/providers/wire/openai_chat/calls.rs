//! Assembles tool calls from their fragments.
//!
//! Servers may number calls correctly, number them all 0 or not number them. They may omit a call's id, repeat it,
//! change it with each fragment or give it to several calls, and they may send a finished call once more.

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::providers::reply_builder::{PartialReply, is_object};

/// The fields in which a call's signature travels: Google's, LiteLLM's, and that of other proxies.
const SIGNATURE_FIELDS: [&str; 3] = ["extra_content", "provider_specific_fields", "thought_signature"];

#[derive(Deserialize)]
pub(super) struct CallDelta {
    index: Option<i64>,
    id: Option<String>,
    function: Option<FunctionDelta>,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

#[derive(Deserialize, Default)]
struct FunctionDelta {
    name: Option<String>,
    /// A fragment of JSON text, though some servers send the whole object.
    arguments: Option<Value>,
}

/// What the server said about each call of the reply.
#[derive(Default)]
pub(super) struct Calls(Vec<Call>);

struct Call {
    index: Option<i64>,
    id: Option<String>,
    signature: Map<String, Value>,
    /// Whether it took more than one delta.
    is_streamed: bool,
}

struct Fragment {
    index: Option<i64>,
    id: Option<String>,
    name: String,
    arguments: String,
}

impl Calls {
    pub(super) fn take(&mut self, delta: CallDelta, reply: &mut PartialReply<'_>) {
        let function = delta.function.unwrap_or_default();
        let fragment = Fragment {
            index: delta.index,
            id: delta.id.filter(|id| !id.is_empty()),
            name: function.name.unwrap_or_default(),
            arguments: match function.arguments {
                Some(Value::String(fragment)) => fragment,
                whole => whole.map(|whole| whole.to_string()).unwrap_or_default(),
            },
        };
        let continued = self.continued_by(&fragment, reply);
        let position = continued.unwrap_or_else(|| {
            self.0.push(Call { index: fragment.index, id: None, signature: Map::new(), is_streamed: false });
            reply.call(&fragment.name)
        });
        let call = &mut self.0[position];
        call.is_streamed |= continued.is_some();
        call.id = call.id.take().or(fragment.id);
        for (field, value) in delta.rest {
            let is_empty = value.is_null() || value.as_object().is_some_and(Map::is_empty);
            if SIGNATURE_FIELDS.contains(&field.as_str()) && !is_empty {
                reply.count(value.to_string().len());
                call.signature.insert(field, value);
            }
        }
        if reply.reply.calls[position].name.is_empty() {
            reply.reply.calls[position].name = fragment.name;
        }
        reply.arguments(position, &fragment.arguments);
    }

    /// Returns the position of the call that a fragment belongs to, or `None` if it opens one.
    fn continued_by(&self, fragment: &Fragment, reply: &PartialReply<'_>) -> Option<usize> {
        let calls = &reply.reply.calls;
        let has_index = |call: &Call| fragment.index.is_none() || call.index == fragment.index;
        let by_id =
            self.0.iter().rposition(|call| has_index(call) && call.id.is_some() && call.id == fragment.id);
        let Some(position) = by_id.or_else(|| self.0.iter().rposition(has_index)) else {
            // A fragment that has only a new index can be nothing but the rest of an unfinished call.
            let last = calls.len().checked_sub(1)?;
            let is_bare =
                fragment.name.is_empty() && (fragment.id.is_none() || fragment.id == self.0[last].id);
            return (is_bare && !is_object(&calls[last].arguments)).then_some(last);
        };
        let call = &calls[position];
        if fragment.name.is_empty() || call.name.is_empty() {
            return Some(position);
        }
        let has_new_id = by_id.is_none() && fragment.id.is_some() && self.0[position].id.is_some();
        let is_another = if call.name != fragment.name {
            true
        } else if has_new_id {
            is_object(&call.arguments) || (call.arguments.is_empty() && fragment.arguments.is_empty())
        } else {
            let is_placeholder = by_id.is_some() && call.arguments == "{}";
            fragment.arguments.trim_start().starts_with('{') && !is_placeholder && is_object(&call.arguments)
        };
        (!is_another).then_some(position)
    }

    /// Drops the calls that the server sent twice. A model's two identical calls have different ids or indexes.
    /// Where a server gives them neither, it still sends both in the same way, whereas a repeat comes whole after
    /// the fragments.
    pub(super) fn drop_repeats(&mut self, reply: &mut PartialReply<'_>) {
        let calls = &self.0;
        let repeats = reply.drop_repeats(|earlier, later| {
            let (earlier, later) = (&calls[earlier], &calls[later]);
            let has_same_id = later.id.is_some() && later.id == earlier.id;
            let has_same_index = later.index == earlier.index;
            let is_summary = earlier.is_streamed && !later.is_streamed;
            (has_same_id && (has_same_index || is_summary))
                || (later.id.is_none() && has_same_index && is_summary)
        });
        for (original, repeat) in repeats {
            let signature = self.0.remove(repeat).signature;
            self.0[original].signature.extend(signature);
        }
    }

    /// Returns the fields to send back with each call, if any call has some.
    pub(super) fn signatures(self) -> Option<Value> {
        let is_signed = self.0.iter().any(|call| !call.signature.is_empty());
        is_signed.then(|| self.0.into_iter().map(|call| Value::Object(call.signature)).collect())
    }
}
