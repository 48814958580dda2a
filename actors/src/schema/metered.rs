//! A view of a JSON value that counts what the validator does with it, and stops the validator past an allowance.
//!
//! The cost of a recursive schema depends on the value too, so no limit on the schema alone bounds it. The validator
//! has no limit of its own and cannot be cancelled, but every step of it looks at the value.

use std::borrow::Cow;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use jsonschema::JsonType;
use jsonschema::json::{Array, Json, Node, NodeIdentity, Object, SerdeJson, cmp, unique};
use serde_json::{Map, Number, Value};

/// Reading this many bytes of a string counts as one step.
const BYTES_PER_STEP: usize = 8;

#[derive(Clone, Copy, Default)]
pub(super) struct Allowance {
    pub(super) steps: usize,
    pub(super) errors: usize,
    pub(super) stack_bytes: usize,
}

thread_local! {
    /// The remaining allowance of the validation that is running on this thread.
    static LEFT: Cell<Option<Allowance>> = const { Cell::new(None) };
    static STACK_BASE: Cell<usize> = const { Cell::new(0) };
}

/// The payload with which a validation is unwound.
struct Exhausted;

/// Runs a validation. Returns `None` if it exceeds the allowance.
pub(super) fn run<'a, T>(
    allowance: Allowance,
    value: &'a Value,
    validate: impl FnOnce(View<&'a Value>) -> T,
) -> Option<T> {
    LEFT.set(Some(allowance));
    STACK_BASE.set(stack_position());
    let result = catch_unwind(AssertUnwindSafe(|| validate(View(value))));
    LEFT.set(None);
    match result {
        Ok(result) => Some(result),
        Err(payload) if payload.is::<Exhausted>() => None,
        Err(panic) => resume_unwind(panic),
    }
}

fn stack_position() -> usize {
    let local = 0_u8;
    std::ptr::from_ref(std::hint::black_box(&local)).addr()
}

fn charge(steps: usize, errors: usize) {
    let Some(left) = LEFT.get() else { return };
    if steps > left.steps
        || errors > left.errors
        || STACK_BASE.get().abs_diff(stack_position()) > left.stack_bytes
    {
        // Unlike a panic, this calls no hook and prints nothing.
        resume_unwind(Box::new(Exhausted));
    }
    LEFT.set(Some(Allowance { steps: left.steps - steps, errors: left.errors - errors, ..left }));
}

/// The representation that a validator is compiled for.
pub(super) struct Metered;

/// A value, an object or an array, or an iterator over their members.
#[derive(Clone)]
pub(super) struct View<T>(T);

impl Json for Metered {
    type Node<'a> = View<&'a Value>;
    type PreparedKey = String;
    type StringBuffer = ();

    const ACYCLIC: bool = true;

    fn prepare_key(key: &str) -> String {
        key.into()
    }

    fn with_string_node<T>((): &mut (), string: &str, f: impl FnOnce(View<&Value>) -> T) -> T {
        f(View(&Value::from(string)))
    }
}

impl<'a> View<&'a Value> {
    fn read(&self) -> &'a Value {
        charge(1, 0);
        self.0
    }
}

impl<'a> Node<'a, Metered> for View<&'a Value> {
    type Object = View<&'a Map<String, Value>>;
    type Array = View<&'a [Value]>;
    type Number = &'a Number;

    fn as_object(&self) -> Option<Self::Object> {
        self.read().as_object().map(View)
    }

    fn as_array(&self) -> Option<Self::Array> {
        self.read().as_array().map(|items| View(items.as_slice()))
    }

    fn as_string(&self) -> Option<Cow<'a, str>> {
        let text = self.read().as_str()?;
        charge(text.len() / BYTES_PER_STEP, 0);
        Some(text.into())
    }

    fn as_number(&self) -> Option<&'a Number> {
        self.read().as_number()
    }

    fn as_boolean(&self) -> Option<bool> {
        self.read().as_bool()
    }

    fn is_null(&self) -> bool {
        self.read().is_null()
    }

    fn json_type(&self) -> JsonType {
        Node::<SerdeJson>::json_type(&self.read())
    }

    fn equals_value(&self, expected: &Value) -> bool {
        cmp::equal(self.read(), expected)
    }

    /// The validator calls this to build an error, so it is charged as one.
    fn to_value(&self) -> Cow<'a, Value> {
        charge(1, 1);
        Cow::Borrowed(self.0)
    }

    fn identity(&self) -> Option<NodeIdentity> {
        Node::<SerdeJson>::identity(&self.read())
    }
}

impl<'a> Object<'a, Metered> for View<&'a Map<String, Value>> {
    type Node = View<&'a Value>;
    type MemberName = &'a str;
    type MembersIter = View<serde_json::map::Iter<'a>>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn get(&self, key: &String) -> Option<Self::Node> {
        charge(1, 0);
        self.0.get(key).map(View)
    }

    fn members(&self) -> Self::MembersIter {
        View(self.0.iter())
    }
}

impl<'a> Iterator for View<serde_json::map::Iter<'a>> {
    type Item = (&'a str, View<&'a Value>);

    fn next(&mut self) -> Option<Self::Item> {
        let (name, value) = self.0.next()?;
        charge(1 + name.len() / BYTES_PER_STEP, 0);
        Some((name, View(value)))
    }
}

impl<'a> Array<'a, Metered> for View<&'a [Value]> {
    type Node = View<&'a Value>;
    type ElementsIter = View<std::slice::Iter<'a, Value>>;

    fn len(&self) -> usize {
        self.0.len()
    }

    fn elements(&self) -> Self::ElementsIter {
        View(self.0.iter())
    }

    fn is_unique(&self) -> bool {
        charge(self.0.iter().map(count_values).sum(), 0);
        unique::is_unique(self.0)
    }
}

impl<'a> Iterator for View<std::slice::Iter<'a, Value>> {
    type Item = View<&'a Value>;

    fn next(&mut self) -> Option<Self::Item> {
        charge(1, 0);
        self.0.next().map(View)
    }
}

fn count_values(value: &Value) -> usize {
    1 + match value {
        Value::Array(items) => items.iter().map(count_values).sum(),
        Value::Object(members) => members.values().map(count_values).sum(),
        Value::String(text) => text.len() / BYTES_PER_STEP,
        _ => 0,
    }
}
