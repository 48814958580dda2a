//! Generates an image with `generateContent`.

use serde_json::{Value, json};

use super::stream::{blocked, finish_reason};
use crate::providers::json::{items, text};
use crate::providers::reply_builder::FinishReason;
use crate::providers::usage;
use crate::{ErrorClass, ModelError, Reply};

/// Every Gemini image model supports these.
const ASPECT_RATIOS: [(u8, u8); 8] = [(1, 1), (2, 3), (3, 2), (3, 4), (4, 3), (9, 16), (16, 9), (21, 9)];
const MAX_QUOTED_CHARS: usize = 600;

pub(crate) fn body(prompt: &str, size: Option<&str>) -> Value {
    let mut config = json!({"responseModalities": ["TEXT", "IMAGE"]});
    if let Some(size) = size.filter(|size| *size != "auto") {
        config["imageConfig"] = match nearest_aspect_ratio(size) {
            Some((width, height)) => json!({"aspectRatio": format!("{width}:{height}")}),
            None if size.contains(':') => json!({"aspectRatio": size}),
            None => json!({"imageSize": size.to_uppercase()}),
        };
    }
    json!({"contents": [{"role": "user", "parts": [{"text": prompt}]}], "generationConfig": config})
}

fn nearest_aspect_ratio(pixels: &str) -> Option<(u8, u8)> {
    let (width, height) = pixels.split_once('x')?;
    let asked = width.parse::<f64>().ok()? / height.parse::<f64>().ok()?;
    let distance = |(width, height): (u8, u8)| (f64::from(width) / f64::from(height) / asked).ln().abs();
    ASPECT_RATIOS.into_iter().min_by(|a, b| distance(*a).total_cmp(&distance(*b)))
}

pub(crate) fn read(answer: &Value) -> Result<Reply, ModelError> {
    let candidate = &answer["candidates"][0];
    // A model that thinks sends its drafts too.
    let parts = items(&candidate["content"]["parts"]).iter().filter(|part| part["thought"] != true);
    if let Some(image) = parts.clone().find_map(|part| part["inlineData"]["data"].as_str()) {
        let mut reply = Reply::text(image);
        usage::gemini(&answer["usageMetadata"], &mut reply);
        return Ok(reply);
    }
    let (class, why) = match blocked(answer).or_else(|| finish_reason(candidate)) {
        Some(FinishReason::Failed(class, reason)) if reason != "NO_IMAGE" => (class, reason),
        _ => {
            let content = parts.flat_map(|part| text(&part["text"]).chars()).take(MAX_QUOTED_CHARS);
            (ErrorClass::BadRequest, format!("it said {:?}", content.collect::<String>()))
        }
    };
    Err(ModelError::new(class, format!("the model drew no image: {why}")))
}
