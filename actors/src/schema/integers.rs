//! Respells numbers such as `7.0` where a schema wants an integer. The schema accepts them, but the answer's
//! reader may not. This works on the text, because parsing would round long numbers.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use super::shape::{Shape, Type};

/// No integer type has more digits, and an exponent must not be able to make a long answer.
const MAX_DIGITS: usize = 40;

/// Returns the JSON text with those numbers respelled, and with every other byte as it was.
pub(super) fn respell(schema: &serde_json::Value, json: &str) -> String {
    let mut found = Vec::new();
    find(&Shape::new(schema), json, &mut found);
    // Each number is a slice of `json`, so its address gives its position.
    found.sort_by_key(|(number, _)| number.as_ptr());
    let mut respelled = String::with_capacity(json.len());
    let mut copied = 0;
    for (number, integer) in found {
        let start = number.as_ptr().addr() - json.as_ptr().addr();
        respelled += &json[copied..start];
        respelled += &integer;
        copied = start + number.len();
    }
    respelled + &json[copied..]
}

fn find<'a>(shape: &Shape<'_>, json: &'a str, found: &mut Vec<(&'a str, String)>) {
    match json.bytes().next() {
        Some(b'{') => {
            for (name, field) in serde_json::from_str::<BTreeMap<String, &RawValue>>(json).unwrap_or_default()
            {
                find(&shape.property(&name), field.get(), found);
            }
        }
        Some(b'[') => {
            let items: Vec<&RawValue> = serde_json::from_str(json).unwrap_or_default();
            for (index, item) in items.into_iter().enumerate() {
                find(&shape.item(index), item.get(), found);
            }
        }
        Some(b'-' | b'0'..=b'9') if !shape.allows(Type::Decimal) && json.contains(['.', 'e', 'E']) => {
            found.extend(as_integer(json).map(|integer| (json, integer)));
        }
        _ => {}
    }
}

/// Returns the digits of a JSON number, if it is exactly a whole number.
fn as_integer(number: &str) -> Option<String> {
    let (sign, unsigned) = number.strip_prefix('-').map_or(("", number), |rest| ("-", rest));
    let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let all = format!("{whole}{fraction}");
    let digits = all.trim_start_matches('0');
    let significant = digits.trim_end_matches('0');
    if significant.is_empty() {
        return Some("0".into());
    }
    let zeros = (digits.len() - significant.len()).checked_add_signed(exponent.parse().ok()?)?;
    let zeros = zeros.checked_sub(fraction.len()).filter(|zeros| *zeros <= MAX_DIGITS)?;
    Some(format!("{sign}{significant}{}", "0".repeat(zeros)))
}
