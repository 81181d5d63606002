//! Using a GPU from another program's threads.

use std::ops::Deref;

/// A value that may use a GPU, and leaves each thread's current CUDA context as it was.
///
/// Every call to a GPU, by melwave or by candle, makes that GPU's context current and leaves it so. To the CUDA
/// runtime, and so to PyTorch, that is a change of the current device. A guest puts the context back after it is
/// made, used or dropped, also on an error or a panic. `Deref` is for reading what needs no GPU.
pub struct Guest<T>(Option<T>);

const HELD: &str = "a guest holds its value until the drop";

impl<T> Guest<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }

    pub fn open<E>(open: impl FnOnce() -> Result<T, E>) -> Result<Self, E> {
        keeping_context(open).map(Self::new)
    }

    pub fn with<R>(&mut self, work: impl FnOnce(&mut T) -> R) -> R {
        keeping_context(|| work(self.0.as_mut().expect(HELD)))
    }
}

impl<T> Deref for Guest<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect(HELD)
    }
}

impl<T> Drop for Guest<T> {
    fn drop(&mut self) {
        keeping_context(|| self.0 = None);
    }
}

fn keeping_context<R>(work: impl FnOnce() -> R) -> R {
    #[cfg(feature = "cuda")]
    let _restored = melwave_cuda::device::SavedContext::of_this_thread();
    work()
}
