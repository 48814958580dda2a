//! Measures how large a schema would be with every reference expanded, without expanding it.
//!
//! The validator's own resolver resolves the references, so `$id`, anchors and escapes mean the same to both.

use std::collections::{HashMap, HashSet};

use jsonschema::{Draft, ReferencingError, Registry, uri};
use serde_json::Value;

use crate::limits::MAX_SCHEMA_EXPANSION;

const MAX_EXPANDED_DEPTH: usize = 256;
const DEFAULT_BASE_URI: &str = "json-schema:///";

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("with its references expanded, it has more than {MAX_SCHEMA_EXPANSION} subschemas")]
    TooLarge,
    #[error("with its references expanded, it is more than {MAX_EXPANDED_DEPTH} subschemas deep")]
    TooDeep,
    #[error("it refers to itself without going into a property or an item, so no check of it would end")]
    Endless,
    #[error(transparent)]
    Reference(#[from] ReferencingError),
}

pub(super) struct Summary {
    /// How many different regular expressions it has.
    pub(super) patterns: usize,
}

/// What a keyword applies its subschemas to.
#[derive(Clone, Copy, PartialEq)]
enum Target {
    SameValue,
    Members,
    /// The subschemas are only definitions for references to point at.
    Nothing,
}

/// A subschema is identified by its address.
type Id = *const Value;

#[derive(Default)]
struct Graph {
    edges: HashMap<Id, Vec<(Id, Target)>>,
    /// The subschemas in discovery order, so that the result does not depend on hashing.
    subschemas: Vec<Id>,
    /// The dynamic anchors by name. `$recursiveAnchor` has the empty name.
    dynamic_anchors: HashMap<String, Vec<Id>>,
    patterns: HashSet<String>,
}

pub(super) fn check(schema: &Value) -> Result<Summary, Error> {
    let graph = Graph::of(schema)?;
    let mut in_place = Walk { graph: &graph, enters_members: false, seen: HashMap::new() };
    for subschema in &graph.subschemas {
        in_place.measure(*subschema, 0)?;
    }
    Walk { graph: &graph, enters_members: true, seen: HashMap::new() }.measure(schema, 0)?;

    // The validator compiles a subschema once for each way in which the dynamic anchors can be bound.
    let choices = graph.dynamic_anchors.values().filter(|anchors| anchors.len() > 1);
    let compiled =
        choices.fold(graph.subschemas.len(), |count, anchors| count.saturating_mul(anchors.len() + 1));
    if compiled > MAX_SCHEMA_EXPANSION {
        return Err(Error::TooLarge);
    }
    Ok(Summary { patterns: graph.patterns.len() })
}

impl Graph {
    fn of(schema: &Value) -> Result<Self, ReferencingError> {
        let draft = Draft::default().detect(schema);
        let resource = draft.create_resource_ref(schema);
        let base = uri::from_str(resource.id().unwrap_or(DEFAULT_BASE_URI))?;
        let registry = Registry::new().add(base.as_str(), resource)?.draft(draft).prepare()?;

        let mut graph = Self::default();
        let mut dynamic_references = Vec::new();
        let mut pending = vec![(schema, registry.resolver(base).in_subresource(resource)?, draft)];
        while let Some((subschema, resolver, draft)) = pending.pop() {
            let id: Id = subschema;
            if graph.edges.contains_key(&id) {
                continue;
            }
            let mut edges = Vec::new();
            for (keyword, value) in subschema.as_object().into_iter().flatten() {
                graph.note_keyword(id, keyword, value);
                if let ("$ref" | "$dynamicRef" | "$recursiveRef", Some(reference)) =
                    (keyword.as_str(), value.as_str())
                {
                    // The validator reports a broken reference, if it is one that is used.
                    let Ok(resolved) = resolver.lookup(reference) else { continue };
                    edges.push((resolved.contents() as Id, Target::SameValue));
                    pending.push(resolved.into_inner());
                    if keyword != "$ref" {
                        dynamic_references.push((id, reference.rsplit('#').next().unwrap_or_default()));
                    }
                }
                let Some((children, target)) = subschemas_under(keyword, value) else { continue };
                for child in children {
                    let draft = draft.detect(child);
                    pending.push((child, resolver.in_subresource(draft.create_resource_ref(child))?, draft));
                    edges.push((child as Id, target));
                }
            }
            graph.edges.insert(id, edges);
            graph.subschemas.push(id);
        }
        // A dynamic reference may land on any anchor of its name.
        for (id, name) in dynamic_references {
            let edges = graph.edges.entry(id).or_default();
            for anchor in graph.dynamic_anchors.get(name).into_iter().flatten() {
                if !edges.contains(&(*anchor, Target::SameValue)) {
                    edges.push((*anchor, Target::SameValue));
                }
            }
        }
        Ok(graph)
    }

    fn note_keyword(&mut self, subschema: Id, keyword: &str, value: &Value) {
        match (keyword, value) {
            ("$dynamicAnchor", Value::String(name)) => {
                self.dynamic_anchors.entry(name.clone()).or_default().push(subschema)
            }
            ("$recursiveAnchor", Value::Bool(true)) => {
                self.dynamic_anchors.entry(String::new()).or_default().push(subschema)
            }
            ("pattern", Value::String(pattern)) => self.patterns.extend([pattern.clone()]),
            ("patternProperties", Value::Object(patterns)) => self.patterns.extend(patterns.keys().cloned()),
            _ => {}
        }
    }
}

/// The subschemas under a keyword. Keywords of all drafts count, whichever draft the schema declares.
fn subschemas_under<'a>(keyword: &str, value: &'a Value) -> Option<(Vec<&'a Value>, Target)> {
    let listed = || value.as_array().map_or_else(|| vec![value], |items| items.iter().collect());
    let named = || value.as_object().map(|members| members.values().collect()).unwrap_or_default();
    Some(match keyword {
        "allOf" | "anyOf" | "oneOf" | "not" | "if" | "then" | "else" => (listed(), Target::SameValue),
        "dependentSchemas" | "dependencies" => (named(), Target::SameValue),
        "items" | "prefixItems" | "additionalItems" | "unevaluatedItems" | "contains" => {
            (listed(), Target::Members)
        }
        "additionalProperties" | "unevaluatedProperties" | "propertyNames" | "contentSchema" => {
            (listed(), Target::Members)
        }
        "properties" | "patternProperties" => (named(), Target::Members),
        "$defs" | "definitions" => (named(), Target::Nothing),
        _ => return None,
    })
}

#[derive(Clone, Copy)]
struct Extent {
    size: usize,
    depth: usize,
    is_recursive: bool,
}

impl Extent {
    /// A recursive subschema has no finite expansion, so it counts in full only where it is first met. What checking a
    /// value against it costs is bounded by [`metered`](super::metered).
    const RECURSION: Self = Self { size: 1, depth: 1, is_recursive: true };
}

struct Walk<'a> {
    graph: &'a Graph,
    /// If this is false, the walk covers only what applies to a single value, where recursion is never valid.
    enters_members: bool,
    /// The extents measured so far. The subschemas on the current path have `None`.
    seen: HashMap<Id, Option<Extent>>,
}

impl Walk<'_> {
    fn measure(&mut self, subschema: Id, depth: usize) -> Result<Extent, Error> {
        match self.seen.get(&subschema) {
            Some(None) if !self.enters_members => return Err(Error::Endless),
            Some(Some(extent)) if !extent.is_recursive => return Ok(*extent),
            Some(_) => return Ok(Extent::RECURSION),
            None if depth >= MAX_EXPANDED_DEPTH => return Err(Error::TooDeep),
            None => self.seen.insert(subschema, None),
        };
        let mut extent = Extent { size: 1, depth: 1, is_recursive: false };
        for (child, target) in self.graph.edges.get(&subschema).into_iter().flatten() {
            if *target == Target::SameValue || (*target == Target::Members && self.enters_members) {
                let child = self.measure(*child, depth + 1)?;
                extent.size += child.size;
                extent.depth = extent.depth.max(child.depth + 1);
                extent.is_recursive |= child.is_recursive;
            }
            if extent.size > MAX_SCHEMA_EXPANSION {
                return Err(Error::TooLarge);
            }
        }
        if extent.depth > MAX_EXPANDED_DEPTH {
            return Err(Error::TooDeep);
        }
        self.seen.insert(subschema, Some(extent));
        Ok(extent)
    }
}
