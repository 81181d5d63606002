//! The functions of `include/melwave.h`, which documents them.
//!
//! # Safety
//! Each pointer is null or valid for what the header says of it. That is the one reason for every `unsafe` here.
#![allow(clippy::missing_safety_doc, reason = "it is the same for all, and stands above")]

pub mod boundary;
mod vocoder;

use std::ffi::{c_char, c_void};

use self::boundary::{Floats, Handle, Status, answer, borrow, slice, text};
pub use self::vocoder::{Stream, Vocoder, recipe};

#[repr(C)]
pub struct Options {
    recipe: *const c_char,
    seed: u64,
    /// C's `bool`. Any other byte than 0 or 1 would be undefined behaviour in Rust's.
    trust_mels: u8,
}

unsafe fn core_options(options: *const Options) -> anyhow::Result<melwave_core::Options> {
    let mut core = melwave_core::Options::default();
    if !options.is_null() {
        let options = unsafe { borrow(options, "options") }?;
        core.seed = options.seed;
        core.trust_mels = options.trust_mels != 0;
        if !options.recipe.is_null() {
            core.recipe = Some(recipe(unsafe { text(options.recipe, "options.recipe") }?)?);
        }
    }
    Ok(core)
}

/// `count` values of a mel of `mels` bands, and the pitch of their frames unless that is null.
unsafe fn frames<'a>(
    mel: *const f32,
    count: usize,
    f0: *const f32,
    mels: usize,
) -> anyhow::Result<melwave_core::Frames<'a>> {
    let mel = unsafe { slice(mel, count, "mel") }?;
    let pitch = (!f0.is_null()).then(|| unsafe { slice(f0, count / mels, "f0") }).transpose()?;
    Ok(melwave_core::Frames { mel, pitch })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn melwave_open(
    model: *const c_char,
    options: *const Options,
    vocoder: *mut Handle<Vocoder>,
) -> Status {
    unsafe { answer(vocoder, || Vocoder::open(text(model, "model")?, &core_options(options)?)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn melwave_open_bytes(
    bytes: *const c_void,
    size: usize,
    options: *const Options,
    vocoder: *mut Handle<Vocoder>,
) -> Status {
    unsafe { answer(vocoder, || Vocoder::from_bytes(slice(bytes.cast(), size, "bytes")?, &core_options(options)?)) }
}

#[unsafe(no_mangle)]
pub extern "C" fn melwave_close(vocoder: Handle<Vocoder>) {
    drop(vocoder);
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn melwave_rate(vocoder: *const Vocoder) -> u32 {
    unsafe { borrow(vocoder, "vocoder") }.map_or(0, |vocoder| vocoder.recipe().rate)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn melwave_hop(vocoder: *const Vocoder) -> usize {
    unsafe { borrow(vocoder, "vocoder") }.map_or(0, |vocoder| vocoder.recipe().hop)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn melwave_mels(vocoder: *const Vocoder) -> usize {
    unsafe { borrow(vocoder, "vocoder") }.map_or(0, |vocoder| vocoder.recipe().mels)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn melwave_mel(
    vocoder: *const Vocoder,
    samples: *const f32,
    count: usize,
    mel: *mut Floats,
) -> Status {
    unsafe { answer(mel, || borrow(vocoder, "vocoder")?.mel(slice(samples, count, "samples")?)) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn melwave_speak(
    vocoder: *const Vocoder,
    mel: *const f32,
    count: usize,
    f0: *const f32,
    samples: *mut Floats,
) -> Status {
    unsafe {
        answer(samples, || {
            let vocoder = borrow(vocoder, "vocoder")?;
            vocoder.speak(frames(mel, count, f0, vocoder.recipe().mels)?)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn melwave_stream_open(vocoder: *const Vocoder, stream: *mut Handle<Stream>) -> Status {
    unsafe { answer(stream, || borrow(vocoder, "vocoder")?.stream()) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn melwave_stream_push(
    stream: *const Stream,
    mel: *const f32,
    count: usize,
    f0: *const f32,
    samples: *mut Floats,
) -> Status {
    unsafe {
        answer(samples, || {
            let stream = borrow(stream, "stream")?;
            stream.push(frames(mel, count, f0, stream.mels())?)
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn melwave_stream_finish(stream: *const Stream, samples: *mut Floats) -> Status {
    unsafe { answer(samples, || borrow(stream, "stream")?.finish()) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn melwave_stream_lookahead(stream: *const Stream) -> usize {
    unsafe { borrow(stream, "stream") }.map_or(0, Stream::lookahead)
}

#[unsafe(no_mangle)]
pub extern "C" fn melwave_stream_close(stream: Handle<Stream>) {
    drop(stream);
}
