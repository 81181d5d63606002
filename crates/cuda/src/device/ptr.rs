//! Typed addresses in device memory.

use std::marker::PhantomData;

use super::sys;

/// An address on the device, as a kernel's `T *` parameter takes it.
#[repr(transparent)]
pub struct Ptr<T>(pub sys::CUdeviceptr, pub(super) PhantomData<T>);

impl<T> Clone for Ptr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ptr<T> {}

impl<T> Ptr<T> {
    pub const NULL: Self = Self(0, PhantomData);

    #[expect(clippy::should_implement_trait, reason = "named as a pointer's")]
    pub fn add(self, elements: usize) -> Self {
        Self(self.0 + (elements * size_of::<T>()) as u64, PhantomData)
    }
}
