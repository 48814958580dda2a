//! Makes a smaller JPEG of a PNG, JPEG or WebP image.

use std::io::Cursor;

use base64::Engine;
use zune_jpeg::zune_core::colorspace::ColorSpace;
use zune_jpeg::zune_core::options::DecoderOptions;

use crate::Image;

/// Anthropic refuses a longer side once a request has over 20 images, and models see no more detail than this.
const MAX_SIDE: usize = 2_000;
/// Anthropic's limit of 5 MiB is on the base64, and this leaves a margin.
const MAX_BASE64_BYTES: usize = 4_500_000;
/// A small file can claim to be a huge image, so nothing larger is decoded.
const MAX_PIXELS: usize = 64_000_000;
/// Even noise fits at the last of these.
const QUALITIES: [u8; 2] = [85, 50];

struct Pixels {
    width: usize,
    height: usize,
    /// Grey or RGB, perhaps followed by alpha, at one byte each.
    samples: Vec<u8>,
    /// A photo's orientation is in here.
    exif: Option<Vec<u8>>,
}

/// Returns `None` if the image is small enough or cannot be decoded. It blocks.
pub(super) fn smaller_copy(image: &Image) -> Option<Image> {
    let file = base64::prelude::BASE64_STANDARD.decode(image.base64()).ok()?;
    let is_wanted = |width: usize, height: usize| {
        (width.max(height) > MAX_SIDE || image.base64().len() > MAX_BASE64_BYTES)
            && (1..=MAX_PIXELS).contains(&width.saturating_mul(height))
    };
    let pixels = match image.media_type() {
        "image/png" => decode_png(&file, is_wanted),
        "image/jpeg" => decode_jpeg(&file, is_wanted),
        "image/webp" => decode_webp(&file, is_wanted),
        _ => None,
    };
    let small = shrink(pixels?);
    let mut copies = QUALITIES.into_iter().filter_map(|quality| encode(&small, quality));
    copies.find(|copy| copy.base64().len() <= MAX_BASE64_BYTES)
}

fn decode_png(file: &[u8], is_wanted: impl Fn(usize, usize) -> bool) -> Option<Pixels> {
    let mut decoder = png::Decoder::new(Cursor::new(file));
    decoder.set_transformations(png::Transformations::normalize_to_color8());
    let mut reader = decoder.read_info().ok()?;
    let (width, height) = reader.info().size();
    is_wanted(width as usize, height as usize).then_some(())?;
    let mut samples = vec![0; reader.output_buffer_size()?];
    let frame = reader.next_frame(&mut samples).ok()?;
    samples.truncate(frame.buffer_size());
    Some(Pixels { width: frame.width as usize, height: frame.height as usize, samples, exif: None })
}

fn decode_jpeg(file: &[u8], is_wanted: impl Fn(usize, usize) -> bool) -> Option<Pixels> {
    let options = DecoderOptions::default().jpeg_set_out_colorspace(ColorSpace::RGB);
    let options = options.set_max_width(u16::MAX.into()).set_max_height(u16::MAX.into());
    let mut decoder = zune_jpeg::JpegDecoder::new_with_options(Cursor::new(file), options);
    decoder.decode_headers().ok()?;
    let (width, height) = decoder.output_dimensions().filter(|(width, height)| is_wanted(*width, *height))?;
    Some(Pixels { width, height, samples: decoder.decode().ok()?, exif: decoder.exif().cloned() })
}

fn decode_webp(file: &[u8], is_wanted: impl Fn(usize, usize) -> bool) -> Option<Pixels> {
    let mut decoder = image_webp::WebPDecoder::new(Cursor::new(file)).ok()?;
    let (width, height) = (decoder.dimensions().0 as usize, decoder.dimensions().1 as usize);
    is_wanted(width, height).then_some(())?;
    let mut samples = vec![0; decoder.output_buffer_size()?];
    decoder.read_image(&mut samples).ok()?;
    Some(Pixels { width, height, samples, exif: None })
}

/// Returns RGB on a white background. Each pixel is the average of those that it covers.
fn shrink(large: Pixels) -> Pixels {
    let channels = large.samples.len() / (large.width * large.height);
    let longest = large.width.max(large.height).max(MAX_SIDE);
    let [width, height] = [large.width, large.height].map(|side| (side * MAX_SIDE / longest).max(1));
    let covered =
        |index: usize, small: usize, large: usize| index * large / small..(index + 1) * large / small;
    let mut samples = Vec::with_capacity(width * height * 3);
    for y in 0..height {
        let rows = covered(y, height, large.height);
        for x in 0..width {
            let columns = covered(x, width, large.width);
            let mut sums = [0; 3];
            for row in rows.clone() {
                let start = (row * large.width + columns.start) * channels;
                for pixel in large.samples[start..start + columns.len() * channels].chunks_exact(channels) {
                    let alpha = if channels.is_multiple_of(2) { u64::from(pixel[channels - 1]) } else { 255 };
                    for (colour, sum) in sums.iter_mut().enumerate() {
                        let sample = u64::from(pixel[if channels < 3 { 0 } else { colour }]);
                        *sum += sample * alpha + 255 * (255 - alpha);
                    }
                }
            }
            samples.extend(sums.map(|sum| (sum / (255 * (rows.len() * columns.len()) as u64)) as u8));
        }
    }
    Pixels { width, height, samples, exif: large.exif }
}

fn encode(pixels: &Pixels, quality: u8) -> Option<Image> {
    let mut file = Vec::new();
    let mut encoder = jpeg_encoder::Encoder::new(&mut file, quality);
    if let Some(exif) = &pixels.exif {
        encoder.add_exif_metadata(exif).ok()?;
    }
    let (width, height) = (pixels.width.try_into().ok()?, pixels.height.try_into().ok()?);
    encoder.encode(&pixels.samples, width, height, jpeg_encoder::ColorType::Rgb).ok()?;
    Image::new(&file).ok()
}
