//! What crosses between C and Rust: pointers are checked on the way in, and errors and panics become a status.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use anyhow::Result;
use melwave_core::error::{Interface, failure, usage};
use melwave_core::{Error, ErrorKind};

/// The JavaScript package is this library, compiled for WebAssembly.
const INTERFACE: Interface = if cfg!(target_family = "wasm") { Interface::JavaScript } else { Interface::C };

#[repr(C)]
pub enum Status {
    Ok,
    Usage,
    Input,
    OutOfMemory,
    Failed,
}

#[derive(Default)]
struct LastError {
    message: CString,
    help: CString,
}

thread_local! {
    static LAST_ERROR: RefCell<LastError> = RefCell::default();
}

/// A thread that is ending, as in an `atexit` handler, may have lost its [`LastError`] already.
fn last_error(part: impl FnOnce(&LastError) -> &CString) -> *const c_char {
    LAST_ERROR.try_with(|last| part(&last.borrow()).as_ptr()).unwrap_or(c"".as_ptr())
}

#[unsafe(no_mangle)]
pub extern "C" fn melwave_error_message() -> *const c_char {
    last_error(|last| &last.message)
}

#[unsafe(no_mangle)]
pub extern "C" fn melwave_error_help() -> *const c_char {
    last_error(|last| &last.help)
}

fn report(error: Error) -> Status {
    let c_text = |text: String| CString::new(text.replace('\0', "\\0")).unwrap_or_default();
    let message = c_text(error.to_string());
    let help = c_text(error.help_in(INTERFACE).unwrap_or_default());
    _ = LAST_ERROR.try_with(|last| last.replace(LastError { message, help }));
    match error.kind() {
        ErrorKind::Usage => Status::Usage,
        ErrorKind::Input => Status::Input,
        ErrorKind::OutOfMemory => Status::OutOfMemory,
        _ => Status::Failed,
    }
}

/// Writes what `work` gives to `result`, or if that fails or panics, an empty result.
///
/// # Safety
/// `result` is null or writable.
pub unsafe fn answer<T, R: Default + From<T>>(result: *mut R, work: impl FnOnce() -> Result<T>) -> Status {
    let attempt = || {
        check(result, "the place for the result")?;
        // SAFETY: the caller's promise. What was there may be uninitialised, and is not dropped.
        unsafe { result.write(R::default()) };
        let value = work()?.into();
        // SAFETY: as above.
        unsafe { result.write(value) };
        Ok(())
    };
    // A panic loses the speaker that was at work, and leaves the vocoder as it was.
    let outcome = catch_unwind(AssertUnwindSafe(attempt)).unwrap_or_else(|panic| {
        let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        Err(failure(format!("a fault in melwave: {}", cause.unwrap_or_default()), "please report it"))
    });
    outcome.map_or_else(|error| report(error.into()), |()| Status::Ok)
}

fn check<T>(pointer: *const T, name: &str) -> Result<()> {
    if pointer.is_null() {
        return Err(usage(format!("{name} is a null pointer"), "see melwave.h for what may be null"));
    }
    if !pointer.is_aligned() {
        let remedy = format!("give an address that is a multiple of {}", align_of::<T>());
        return Err(usage(format!("{name} is not aligned"), remedy));
    }
    Ok(())
}

/// # Safety
/// `pointer` is null or points to a `T`.
pub unsafe fn borrow<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: the caller's promise.
    check(pointer, name).map(|()| unsafe { &*pointer })
}

/// # Safety
/// `first` is null or readable for `count` values.
pub unsafe fn slice<'a, T>(first: *const T, count: usize, name: &str) -> Result<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    check(first, name)?;
    // As a negative number becomes when it is cast to `size_t`.
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(usage(format!("{name} is said to have {count} values, which no array has"), "give its length"));
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { std::slice::from_raw_parts(first, count) })
}

/// # Safety
/// `first` is null or begins a string that ends with a zero.
pub unsafe fn text<'a>(first: *const c_char, name: &str) -> Result<&'a str> {
    check(first, name)?;
    // SAFETY: the caller's promise.
    let text = unsafe { CStr::from_ptr(first) };
    text.to_str().map_err(|_| usage(format!("{name} is {text:?}, which is not UTF-8"), "give it in UTF-8"))
}

/// What C holds as a pointer to an opaque type, or null.
#[repr(transparent)]
pub struct Handle<T>(Option<Box<T>>);

impl<T> Default for Handle<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> From<T> for Handle<T> {
    fn from(value: T) -> Self {
        Self(Some(Box::new(value)))
    }
}

/// Values that the caller owns until it has them freed. `values` is null if there are none.
#[repr(C)]
pub struct Array<T> {
    values: *mut T,
    count: usize,
}

pub type Floats = Array<f32>;

impl<T> Default for Array<T> {
    fn default() -> Self {
        Self { values: std::ptr::null_mut(), count: 0 }
    }
}

impl<T> From<Vec<T>> for Array<T> {
    fn from(values: Vec<T>) -> Self {
        match values.len() {
            0 => Self::default(),
            count => Self { values: Box::into_raw(values.into_boxed_slice()).cast(), count },
        }
    }
}

impl<T> Drop for Array<T> {
    fn drop(&mut self) {
        if !self.values.is_null() {
            // SAFETY: only `from` makes one with values, and from this box.
            drop(unsafe { Box::from_raw(std::ptr::slice_from_raw_parts_mut(self.values, self.count)) });
        }
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn melwave_floats_free(floats: Option<&mut Floats>) {
    drop(floats.map(std::mem::take));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_becomes_a_status_and_leaves_the_result_empty() {
        let mut result = 7u32;
        // SAFETY: `result` is writable, and the message is read before the next failure.
        let (status, message) = unsafe {
            let status = answer::<u32, _>(&raw mut result, || panic!("at frame {}", std::hint::black_box(3)));
            (status, CStr::from_ptr(melwave_error_message()))
        };
        assert!(matches!(status, Status::Failed));
        assert_eq!((result, message), (0, c"a fault in melwave: at frame 3"));
    }
}
