//! Images that are too large for a provider.

use std::io::Cursor;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use broodline::Image;
use broodline::providers::Api;

use super::replay::{Replay, done};
use super::stage::{agent, play_with};

fn png(width: u32, height: u32, colour: png::ColorType, samples: &[u8]) -> Vec<u8> {
    let mut file = Vec::new();
    let mut encoder = png::Encoder::new(&mut file, width, height);
    encoder.set_color(colour);
    encoder.set_compression(png::Compression::NoCompression);
    encoder.write_header().unwrap().write_image_data(samples).unwrap();
    file
}

async fn sent(file: &[u8]) -> Vec<u8> {
    let server = Replay::once(Api::Anthropic, done(Api::Anthropic)).await;
    play_with(agent(server.model()), |spawn| spawn.image(Image::new(file).unwrap())).await.answer();
    BASE64_STANDARD
        .decode(server.bodies()[0]["messages"][0]["content"][0]["source"]["data"].as_str().unwrap())
        .unwrap()
}

#[tokio::test]
async fn a_wide_image_is_scaled_down_onto_white_and_keeps_its_orientation() {
    // The left half is black, and the right half is transparent.
    let rgba = [[0, 0, 0, 255].repeat(2_000), [0; 4].repeat(2_000)].concat().repeat(20);
    let grey = [[0].repeat(2_000), [255].repeat(2_000)].concat().repeat(20);
    let exif = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0".to_vec();
    let (mut jpeg, mut webp) = (Vec::new(), Vec::new());
    let mut encoder = jpeg_encoder::Encoder::new(&mut jpeg, 90);
    encoder.add_exif_metadata(&exif).unwrap();
    encoder.encode(&grey, 4_000, 20, jpeg_encoder::ColorType::Luma).unwrap();
    image_webp::WebPEncoder::new(&mut webp).encode(&rgba, 4_000, 20, image_webp::ColorType::Rgba8).unwrap();

    for (file, exif) in
        [(png(4_000, 20, png::ColorType::Rgba, &rgba), None), (webp, None), (jpeg, Some(&exif))]
    {
        let mut decoder = zune_jpeg::JpegDecoder::new(Cursor::new(sent(&file).await));
        let pixels = decoder.decode().unwrap();
        assert_eq!((decoder.output_dimensions(), decoder.exif()), (Some((2_000, 10)), exif));
        assert!(pixels[0] < 10 && pixels[pixels.len() - 1] > 245);
    }
}

#[tokio::test]
async fn an_image_is_encoded_anew_only_if_it_is_too_large_and_can_be_read() {
    let heavy = png(1_200, 1_100, png::ColorType::Rgb, &vec![7; 1_200 * 1_100 * 3]);
    assert!(BASE64_STANDARD.encode(&heavy).len() > 5 << 20 && sent(&heavy).await.len() < 1 << 20);
    for file in [png(2_000, 1, png::ColorType::Grayscale, &[0; 2_000]), heavy[..100].to_vec()] {
        assert_eq!(sent(&file).await, file);
    }
}
