//! The C library for WebAssembly, with what JavaScript needs besides: memory for its arguments, and files.
//!
//! # Safety
//! `engine.js` passes only addresses from [`melwave_allocate`]. That is the one reason for every `unsafe` here.
#![allow(clippy::missing_safety_doc, reason = "it is the same for all, and stands above")]

use std::alloc::{Layout, alloc_zeroed, dealloc};
use std::ffi::c_char;
use std::io::Cursor;

use hound::{SampleFormat, WavSpec, WavWriter};
use melwave_c::boundary::{Array, Floats, Status, answer, slice, text};
use melwave_core::error::usage;
use melwave_core::mel::{f0, recipe_names};
use melwave_core::{Error, MelConfig};
use melwave_mel_file::{Matrix, MelLayout, begins_as_arrays, f0_from_bytes};
use serde_json::json;

/// Aligned for any argument, and never empty.
fn layout(size: usize) -> Option<Layout> {
    Layout::from_size_align(size.max(1), align_of::<u64>()).ok()
}

/// Zeros, or null if there is no room for them.
#[unsafe(no_mangle)]
pub extern "C" fn melwave_allocate(size: usize) -> *mut u8 {
    layout(size).map_or(std::ptr::null_mut(), |layout| unsafe { alloc_zeroed(layout) })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn melwave_release(first: *mut u8, size: usize) {
    if let Some(layout) = layout(size) {
        unsafe { dealloc(first, layout) }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn melwave_bytes_free(bytes: &mut Array<u8>) {
    drop(std::mem::take(bytes));
}

/// As JSON.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn melwave_recipes(list: *mut Array<u8>) -> Status {
    let describe = |name| {
        let MelConfig { rate, hop, mels, .. } = MelConfig::named(name)?;
        Some(json!({ "name": name, "rate": rate, "hop": hop, "mels": mels }))
    };
    unsafe {
        answer(list, || Ok(serde_json::to_vec(&Vec::from_iter(recipe_names().into_iter().filter_map(describe)))?))
    }
}

/// As JSON, which is `null` for a file that holds no arrays at all.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn melwave_mel_shape(file: *const u8, size: usize, shape: *mut Array<u8>) -> Status {
    unsafe {
        answer(shape, || {
            let file = slice(file, size, "the file")?;
            let matrix = begins_as_arrays(file).then(|| Matrix::from_bytes(file)).transpose().map_err(Error::input)?;
            Ok(serde_json::to_vec(&matrix.map(|matrix| matrix.shape))?)
        })
    }
}

/// `layout` is empty, or says which way round a square mel is.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn melwave_read_mel(
    file: *const u8,
    size: usize,
    mels: usize,
    layout: *const c_char,
    mel: *mut Floats,
) -> Status {
    unsafe {
        answer(mel, || {
            let layout = text(layout, "layout")?;
            let square = (!layout.is_empty()).then(|| layout.parse::<MelLayout>()).transpose();
            let square = square.map_err(|remedy| usage(format!("the layout {layout:?} is unknown"), remedy))?;
            let frames = Matrix::from_bytes(slice(file, size, "the file")?).and_then(|all| all.frames(mels, square));
            Ok(frames.map_err(Error::input)?)
        })
    }
}

/// The pitch of so many `frames`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn melwave_read_f0(file: *const u8, size: usize, frames: usize, pitch: *mut Floats) -> Status {
    unsafe {
        answer(pitch, || {
            let values = f0_from_bytes(slice(file, size, "the file")?).map_err(Error::input)?;
            f0::check(&values, frames, "the f0 file").map_err(Error::input)?;
            Ok(values)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn melwave_wav(samples: *const f32, count: usize, rate: u32, file: *mut Array<u8>) -> Status {
    unsafe { answer(file, || wav(slice(samples, count, "samples")?, rate)) }
}

fn wav(samples: &[f32], sample_rate: u32) -> anyhow::Result<Vec<u8>> {
    let mut file = Cursor::new(Vec::new());
    let spec = WavSpec { channels: 1, sample_rate, bits_per_sample: 32, sample_format: SampleFormat::Float };
    let mut writer = WavWriter::new(&mut file, spec)?;
    samples.iter().try_for_each(|&sample| writer.write_sample(sample))?;
    writer.finalize()?;
    Ok(file.into_inner())
}
