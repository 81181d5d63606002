//! `melwave._native`, which `melwave/__init__.py` wraps for NumPy. Arrays cross as the bytes of native f32.
//!
//! Its locks are never held while the GIL is released, so no fork finds one taken.

mod process;

use std::path::PathBuf;
use std::sync::Mutex;

use melwave::{ErrorKind, Frames, Interface, MelLayout, Options};
use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyByteArray, PyBytes};

use self::process::{CallThread, PerProcess, out_of_memory};

/// A spectral model speaks so many frames within a second or so, even on one slow core.
const BRIEF_FRAMES: usize = 1000;

type Floats<'py> = PyResult<Bound<'py, PyByteArray>>;

fn raise(error: melwave::Error) -> PyErr {
    let message =
        error.help_in(Interface::Python).map_or_else(|| error.to_string(), |help| format!("{error}\nhelp: {help}"));
    match error.kind() {
        ErrorKind::Usage | ErrorKind::Input => PyValueError::new_err(message),
        ErrorKind::OutOfMemory => PyMemoryError::new_err(message),
        _ => PyRuntimeError::new_err(message),
    }
}

fn floats(bytes: &[u8]) -> PyResult<Vec<f32>> {
    let mut values = Vec::new();
    values.try_reserve_exact(bytes.len() / size_of::<f32>()).map_err(out_of_memory)?;
    values.extend(bytes.as_chunks().0.iter().map(|value| f32::from_ne_bytes(*value)));
    Ok(values)
}

fn hand_over(py: Python<'_>, values: Result<Vec<f32>, melwave::Error>) -> Floats<'_> {
    let values = values.map_err(raise)?;
    // `PyByteArray::new` would panic where this raises `MemoryError`.
    PyByteArray::new_with(py, size_of_val(&values[..]), |bytes| {
        bytes.copy_from_slice(bytemuck::cast_slice(&values));
        Ok(())
    })
}

/// `is_quick` says that the work for a frame is no more than a spectral model's.
fn thread_for(is_quick: bool, frames: usize) -> PyResult<CallThread> {
    if is_quick && frames <= BRIEF_FRAMES { Ok(CallThread::Callers) } else { CallThread::own() }
}

/// What a vocoder is opened with, beside its model and recipe.
#[derive(FromPyObject)]
struct Settings {
    device: String,
    seed: u64,
    trust_mels: bool,
    output_rate: Option<u32>,
}

impl From<Settings> for Options {
    fn from(settings: Settings) -> Self {
        let mut options = Self::default();
        options.device = Some(settings.device);
        options.seed = settings.seed;
        options.trust_mels = settings.trust_mels;
        options.output_rate = settings.output_rate;
        options
    }
}

/// A [`melwave::DeviceBatch`], with addresses for its memory and its stream.
#[cfg(feature = "cuda")]
#[derive(FromPyObject)]
#[pyo3(from_item_all)]
struct LentBatch {
    mels: u64,
    frames: usize,
    lengths: Vec<usize>,
    f0: Option<PyBackedBytes>,
    samples: u64,
    stream: u64,
}

#[pyclass(frozen, module = "melwave._native")]
struct Vocoder {
    inner: Mutex<PerProcess<melwave::Vocoder>>,
    options: Options,
    #[pyo3(get)]
    rate: u32,
    #[pyo3(get)]
    mel_rate: u32,
    #[pyo3(get)]
    hop: usize,
    #[pyo3(get)]
    mels: usize,
}

impl Vocoder {
    fn opened(
        py: Python,
        options: Options,
        open: impl FnOnce(&Options) -> Result<melwave::Vocoder, melwave::Error> + Send + 'static,
    ) -> PyResult<Self> {
        let own = options.clone();
        let inner = CallThread::own()?.run(py, move |_| open(&own))?.map_err(raise)?;
        Ok(Self {
            options,
            rate: inner.rate(),
            mel_rate: inner.mel_rate(),
            hop: inner.hop(),
            mels: inner.mels(),
            inner: PerProcess::new(inner).into(),
        })
    }

    fn in_this_process(&self) -> PyResult<melwave::Vocoder> {
        let mut inner = self.inner.lock().unwrap();
        if inner.is_inherited() {
            *inner = PerProcess::new(inner.get().reopen(&self.options).map_err(raise)?);
        }
        Ok(inner.get().clone())
    }
}

#[pymethods]
impl Vocoder {
    #[new]
    fn new(py: Python, model: PathBuf, recipe: Option<String>, mel: Vec<String>, settings: Settings) -> PyResult<Self> {
        let mut options = Options::from(settings);
        options.recipe = recipe;
        options.mel = mel;
        Self::opened(py, options, move |options| melwave::Vocoder::with_options(model, options))
    }

    #[staticmethod]
    fn from_bytes(py: Python, bytes: PyBackedBytes, settings: Settings) -> PyResult<Self> {
        Self::opened(py, settings.into(), move |options| melwave::Vocoder::from_bytes(&bytes, options))
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, &self.in_this_process()?.to_bytes().map_err(raise)?))
    }

    fn reopen(&self, py: Python, settings: Settings) -> PyResult<Self> {
        let vocoder = self.in_this_process()?;
        Self::opened(py, settings.into(), move |options| vocoder.reopen(options))
    }

    fn samples(&self, frames: usize) -> usize {
        self.inner.lock().unwrap().get().samples(frames)
    }

    fn shows_frames_first(&self, square: &[u8]) -> PyResult<Option<bool>> {
        Ok(self.in_this_process()?.layout_shown(floats(square)?).map(|layout| layout == MelLayout::FramesFirst))
    }

    fn speak<'py>(
        &self,
        py: Python<'py>,
        values: &[u8],
        shape: Vec<usize>,
        f0: Option<&[u8]>,
        layout: Option<String>,
    ) -> Floats<'py> {
        let vocoder = self.in_this_process()?;
        let values = floats(values)?;
        let f0 = f0.map(floats).transpose()?;
        let layout = layout.as_deref().map(str::parse).transpose().map_err(PyValueError::new_err)?;
        let thread = thread_for(vocoder.is_spectral(), values.len() / self.mels)?;
        let speak = move |go_on: &(dyn Fn() -> bool + Sync)| {
            let mel = &vocoder.frames(values, &shape, layout)?;
            vocoder.speak_frames_while(Frames { mel, pitch: f0.as_deref() }, go_on)
        };
        hand_over(py, thread.run(py, speak)?)
    }

    fn speak_batch<'py>(
        &self,
        py: Python<'py>,
        mels: Vec<PyBackedBytes>,
        f0: Option<Vec<PyBackedBytes>>,
    ) -> PyResult<Vec<Bound<'py, PyByteArray>>> {
        let vocoder = self.in_this_process()?;
        let each = |items: Vec<PyBackedBytes>| items.iter().map(|item| floats(item)).collect::<PyResult<Vec<_>>>();
        let mels = each(mels)?;
        let f0 = f0.map(each).transpose()?.unwrap_or_default();
        let thread = thread_for(vocoder.is_spectral(), mels.iter().map(Vec::len).sum::<usize>() / self.mels)?;
        let speak = move |go_on: &(dyn Fn() -> bool + Sync)| {
            let clip = |item: usize| Frames { mel: &mels[item], pitch: f0.get(item).map(Vec::as_slice) };
            vocoder.speak_batch_while(&Vec::from_iter((0..mels.len()).map(clip)), go_on)
        };
        thread.run(py, speak)?.map_err(raise)?.into_iter().map(|samples| hand_over(py, Ok(samples))).collect()
    }

    #[cfg(feature = "cuda")]
    fn speaks_on_device(&self, frames: usize) -> bool {
        self.inner.lock().unwrap().get().speaks_on_device(frames)
    }

    /// It only launches the work and judges the mels, so it stays on the caller's thread.
    #[cfg(feature = "cuda")]
    fn speak_on_device(&self, py: Python, lent: LentBatch) -> PyResult<()> {
        let vocoder = self.in_this_process()?;
        let f0 = lent.f0.as_deref().map(floats).transpose()?;
        let LentBatch { frames, ref lengths, .. } = lent;
        let all_frames = lengths.len() * frames;
        // SAFETY: `melwave.torch` gives two contiguous f32 tensors of these sizes on this vocoder's GPU, and the current
        // stream there. PyTorch lends their memory to no other work before that stream has passed this.
        let batch = unsafe {
            melwave::DeviceBatch {
                mels: melwave::LentMemory::new(lent.mels, all_frames * self.mels),
                samples: melwave::LentMemory::new(lent.samples, all_frames * self.hop),
                stream: melwave::LentStream::new(lent.stream),
                frames,
                lengths,
                f0: f0.as_deref(),
            }
        };
        py.allow_threads(|| vocoder.speak_on_device(batch)).map_err(raise)
    }

    fn mel<'py>(&self, py: Python<'py>, samples: &[u8]) -> Floats<'py> {
        let vocoder = self.in_this_process()?;
        let samples = floats(samples)?;
        hand_over(py, thread_for(true, samples.len() / self.hop)?.run(py, move |_| vocoder.mel(&samples))?)
    }

    fn stream(&self, py: Python) -> PyResult<Stream> {
        let vocoder = self.in_this_process()?;
        let is_spectral = vocoder.is_spectral();
        let stream = thread_for(is_spectral, 0)?.run(py, move |_| vocoder.stream())?.map_err(raise)?;
        let lookahead = stream.lookahead();
        Ok(Stream { inner: Some(PerProcess::new(stream)).into(), is_spectral, mels: self.mels, lookahead })
    }
}

#[pyclass(frozen, module = "melwave._native")]
struct Stream {
    /// A call takes it out, and only a `push` that returns puts it back.
    inner: Mutex<Option<PerProcess<melwave::Stream>>>,
    is_spectral: bool,
    mels: usize,
    #[pyo3(get)]
    lookahead: usize,
}

impl Stream {
    fn take(&self) -> PyResult<melwave::Stream> {
        self.inner.lock().unwrap().take().and_then(PerProcess::into_own).ok_or_else(|| {
            PyRuntimeError::new_err("the stream was finished or interrupted, or belongs to another call or process")
        })
    }
}

#[pymethods]
impl Stream {
    fn push<'py>(&self, py: Python<'py>, values: &[u8], shape: Vec<usize>, f0: Option<&[u8]>) -> Floats<'py> {
        let values = floats(values)?;
        let f0 = f0.map(floats).transpose()?;
        let thread = thread_for(self.is_spectral, values.len() / self.mels)?;
        let push = move |stream: &mut melwave::Stream| match f0 {
            Some(f0) => stream.push_with_f0(&stream.frames(values, &shape)?, &f0),
            None => stream.push_array(values, &shape),
        };
        let mut stream = self.take()?;
        let (samples, stream) = thread.run(py, move |_| (push(&mut stream), stream))?;
        *self.inner.lock().unwrap() = Some(PerProcess::new(stream));
        hand_over(py, samples)
    }

    fn finish<'py>(&self, py: Python<'py>) -> Floats<'py> {
        let thread = thread_for(self.is_spectral, self.lookahead)?;
        let stream = self.take()?;
        hand_over(py, thread.run(py, move |_| stream.finish())?)
    }
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    module.add_class::<Stream>()?;
    module.add_class::<Vocoder>()?;
    module.add("VERSION", env!("CARGO_PKG_VERSION"))?;
    module.add("HAS_CUDA", cfg!(feature = "cuda"))
}
