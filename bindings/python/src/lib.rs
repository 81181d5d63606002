//! `melwave._native`, which `melwave/__init__.py` wraps for NumPy. Arrays cross as the bytes of native f32.
//!
//! Its locks are never held while the GIL is released, so no fork finds one taken.

mod process;

use std::path::PathBuf;
use std::sync::Mutex;

use melwave::{ErrorKind, Frames, Interface, Options};
use pyo3::exceptions::{PyMemoryError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use self::process::{CallThread, PerProcess, interruptibly, out_of_memory};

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

#[pyclass(frozen, module = "melwave._native")]
struct Vocoder {
    inner: Mutex<PerProcess<melwave::Vocoder>>,
    options: Options,
    #[pyo3(get)]
    rate: u32,
    #[pyo3(get)]
    hop: usize,
    #[pyo3(get)]
    mels: usize,
}

impl Vocoder {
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
    fn new(
        py: Python,
        model: PathBuf,
        recipe: Option<String>,
        mel: Vec<String>,
        device: String,
        seed: u64,
        trust_mels: bool,
    ) -> PyResult<Self> {
        let mut options = Options::default();
        options.recipe = recipe;
        options.mel = mel;
        options.device = Some(device);
        options.seed = seed;
        options.trust_mels = trust_mels;
        let own = options.clone();
        let inner = interruptibly(py, move |_| melwave::Vocoder::with_options(model, &own))?.map_err(raise)?;
        let rate = inner.rate();
        let hop = inner.hop();
        let mels = inner.mels();
        Ok(Self { inner: PerProcess::new(inner).into(), options, rate, hop, mels })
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
        let speak = move |go_on: &(dyn Fn() -> bool + Sync)| {
            let mel = &vocoder.frames(values, &shape, layout)?;
            vocoder.speak_frames_while(Frames { mel, pitch: f0.as_deref() }, go_on)
        };
        hand_over(py, interruptibly(py, speak)?)
    }

    fn mel<'py>(&self, py: Python<'py>, samples: &[u8]) -> Floats<'py> {
        let vocoder = self.in_this_process()?;
        let samples = floats(samples)?;
        hand_over(py, interruptibly(py, move |_| vocoder.mel(&samples))?)
    }

    fn stream(&self, py: Python) -> PyResult<Stream> {
        let vocoder = self.in_this_process()?;
        let thread = CallThread::new()?;
        let stream = thread.run(py, move |_| vocoder.stream())?.map_err(raise)?;
        Ok(Stream { lookahead: stream.lookahead(), inner: Some(PerProcess::new((stream, thread))).into() })
    }
}

#[pyclass(frozen, module = "melwave._native")]
struct Stream {
    /// A call takes it out, and only a `push` that returns puts it back. It keeps its thread, since starting one takes
    /// longer than a frame.
    inner: Mutex<Option<PerProcess<(melwave::Stream, CallThread)>>>,
    #[pyo3(get)]
    lookahead: usize,
}

impl Stream {
    fn take(&self) -> PyResult<(melwave::Stream, CallThread)> {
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
        let push = move |stream: &mut melwave::Stream| match f0 {
            Some(f0) => stream.push_with_f0(&stream.frames(values, &shape)?, &f0),
            None => stream.push_array(values, &shape),
        };
        let (mut stream, thread) = self.take()?;
        let (samples, stream) = thread.run(py, move |_| (push(&mut stream), stream))?;
        *self.inner.lock().unwrap() = Some(PerProcess::new((stream, thread)));
        hand_over(py, samples)
    }

    fn finish<'py>(&self, py: Python<'py>) -> Floats<'py> {
        let (stream, thread) = self.take()?;
        hand_over(py, thread.run(py, move |_| stream.finish())?)
    }
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{Stream, Vocoder};
}
