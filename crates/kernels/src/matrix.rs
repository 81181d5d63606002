//! Row-major matrices, and borrowed parts of them.

use std::any::TypeId;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut, Range};

use super::Element;

pub const CACHE_LINE: usize = 64;
/// The kernels take only widths that are multiples of this.
pub const GRAIN: usize = 32;

/// The width that the kernels use for `width` columns. The extra columns hold zeros.
pub fn padded(width: usize) -> usize {
    width.next_multiple_of(GRAIN)
}

/// Owns memory that is reused from shape to shape.
#[derive(Default)]
pub struct Matrix<E> {
    values: Vec<u32>,
    shape: Shape,
    element: PhantomData<E>,
}

#[derive(Clone, Copy, Default)]
struct Shape {
    rows: usize,
    columns: usize,
    stride: usize,
}

impl<E: Element> Matrix<E> {
    /// Allocates only past the largest shape so far. The contents are unspecified afterwards.
    pub fn reshape(&mut self, rows: usize, columns: usize) -> ViewMut<'_, E> {
        let stride = Self::stride(columns);
        let words = (rows * stride * size_of::<E>() + CACHE_LINE).div_ceil(size_of::<u32>());
        if words > self.values.len() {
            drop(std::mem::take(&mut self.values));
            self.values = vec![0; words];
            ask_for_huge_pages(&mut self.values);
        }
        self.shape = Shape { rows, columns, stride };
        self.view_mut()
    }

    fn stride(columns: usize) -> usize {
        // Rows a large power of two apart would compete for the same few sets of the cache.
        let crowded = (columns * size_of::<E>()).is_multiple_of(8 * CACHE_LINE);
        columns + if crowded { CACHE_LINE / size_of::<E>() } else { 0 }
    }

    /// What a matrix of this shape holds.
    pub fn bytes(rows: usize, columns: usize) -> usize {
        rows * Self::stride(columns) * size_of::<E>() + CACHE_LINE
    }

    pub fn zeroed(&mut self, rows: usize, columns: usize) -> ViewMut<'_, E> {
        let mut view = self.reshape(rows, columns);
        view.fill_zero();
        view
    }

    fn words_before_alignment(&self) -> usize {
        self.values.as_ptr().addr().wrapping_neg() % CACHE_LINE / size_of::<u32>()
    }

    pub fn view(&self) -> View<'_, E> {
        let first = self.values.as_ptr().wrapping_add(self.words_before_alignment());
        View { first: first.cast(), shape: self.shape, borrow: PhantomData }
    }

    pub fn view_mut(&mut self) -> ViewMut<'_, E> {
        let first = self.values.as_mut_ptr().wrapping_add(self.words_before_alignment());
        ViewMut { view: View { first: first.cast(), shape: self.shape, borrow: PhantomData }, borrow: PhantomData }
    }
}

/// A flat buffer that starts on a cache line, and so can be seen as vectors.
#[derive(Default)]
pub struct Floats(Matrix<f32>);

impl Floats {
    /// Allocates only past the largest length so far. The contents are unspecified afterwards.
    pub fn resize(&mut self, len: usize) -> &mut [f32] {
        self.0.reshape(1, len);
        self
    }

    pub fn zeroed(&mut self, len: usize) -> &mut [f32] {
        self.resize(len).fill(0.0);
        self
    }
}

impl Deref for Floats {
    type Target = [f32];

    fn deref(&self) -> &[f32] {
        // SAFETY: the matrix has one row, or no row and no columns.
        unsafe { std::slice::from_raw_parts(self.0.view().first, self.0.shape.columns) }
    }
}

impl DerefMut for Floats {
    fn deref_mut(&mut self) -> &mut [f32] {
        // SAFETY: as in `deref`, and the pointer comes from an exclusive borrow.
        unsafe { std::slice::from_raw_parts_mut(self.0.view_mut().view.first.cast_mut(), self.0.shape.columns) }
    }
}

/// Activations are streamed once a step, so with small pages much of the time goes to finding them.
fn ask_for_huge_pages(memory: &mut [u32]) {
    const HUGE_PAGE: usize = 2 << 20;
    let bytes: &mut [u8] = bytemuck::cast_slice_mut(memory);
    let skipped = bytes.as_ptr().addr().wrapping_neg() % HUGE_PAGE;
    let length = bytes.len().saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if length > 0 {
        #[cfg(target_os = "linux")]
        {
            const MADV_HUGEPAGE: i32 = 14;
            unsafe extern "C" {
                fn madvise(start: *mut std::ffi::c_void, length: usize, advice: i32) -> i32;
            }
            // SAFETY: the range lies in `memory`, and this advice leaves its contents alone. A refusal costs only speed.
            unsafe { madvise(bytes[skipped..].as_mut_ptr().cast(), length, MADV_HUGEPAGE) };
        }
    }
}

/// Borrows `columns` initialized values at each of `rows` addresses, `stride` apart.
#[derive(Clone, Copy)]
pub struct View<'a, E> {
    first: *const E,
    shape: Shape,
    borrow: PhantomData<&'a [E]>,
}

/// A [`View`] whose values nobody else can reach.
pub struct ViewMut<'a, E> {
    view: View<'a, E>,
    borrow: PhantomData<&'a mut [E]>,
}

// SAFETY: a view is a set of shared slices, and a `ViewMut` a set of exclusive ones; `Element` is `Send` and `Sync`.
unsafe impl<E: Element> Send for View<'_, E> {}
// SAFETY: as above.
unsafe impl<E: Element> Sync for View<'_, E> {}

impl<'a, E: Element> View<'a, E> {
    pub fn new(values: &'a [E], columns: usize) -> Self {
        let shape = Shape { rows: values.len() / columns, columns, stride: columns };
        Self { first: values.as_ptr(), shape, borrow: PhantomData }
    }

    /// `row`, so many times over.
    pub fn repeat(row: &'a [E], rows: usize) -> Self {
        Self { first: row.as_ptr(), shape: Shape { rows, columns: row.len(), stride: 0 }, borrow: PhantomData }
    }

    pub fn height(self) -> usize {
        self.shape.rows
    }

    pub fn width(self) -> usize {
        self.shape.columns
    }

    pub fn stride(self) -> usize {
        self.shape.stride
    }

    /// Where a value lies, if the view has one there.
    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> *const E {
        self.first.wrapping_add(row * self.shape.stride + column)
    }

    #[inline]
    pub fn rows(self, rows: Range<usize>) -> Self {
        assert!(rows.start <= rows.end && rows.end <= self.shape.rows);
        Self { first: self.at(rows.start, 0), shape: Shape { rows: rows.len(), ..self.shape }, ..self }
    }

    #[inline]
    pub fn only_row(self, row: usize) -> Self {
        self.rows(row..row + 1)
    }

    /// The first `count` rows, and the others.
    pub fn split_rows(self, count: usize) -> (Self, Self) {
        (self.rows(0..count), self.rows(count..self.shape.rows))
    }

    #[inline]
    pub fn columns(self, columns: Range<usize>) -> Self {
        assert!(columns.start <= columns.end && columns.end <= self.shape.columns);
        Self { first: self.at(0, columns.start), shape: Shape { columns: columns.len(), ..self.shape }, ..self }
    }

    /// `N` equal groups of columns.
    #[inline]
    pub fn groups<const N: usize>(self) -> [Self; N] {
        let width = self.shape.columns / N;
        std::array::from_fn(|group| self.columns(group * width..(group + 1) * width))
    }

    /// The even and the odd rows, without a last one that has no partner.
    pub(super) fn alternate_rows(self) -> [Self; 2] {
        let shape = Shape { rows: self.shape.rows / 2, stride: 2 * self.shape.stride, ..self.shape };
        [0, 1].map(|row| Self { first: self.at(row, 0), shape, ..self })
    }

    /// The same view, if its elements are of that type already.
    pub fn cast<T: Element>(self) -> Option<View<'a, T>> {
        let view = View { first: self.first.cast(), shape: self.shape, borrow: PhantomData };
        (TypeId::of::<E>() == TypeId::of::<T>()).then_some(view)
    }

    #[inline]
    pub fn row(self, row: usize) -> &'a [E] {
        assert!(row < self.shape.rows);
        // SAFETY: the view borrows each of its rows.
        unsafe { std::slice::from_raw_parts(self.at(row, 0), self.shape.columns) }
    }
}

impl<'a, E: Element> ViewMut<'a, E> {
    pub fn new(values: &'a mut [E], columns: usize) -> Self {
        let shape = Shape { rows: values.len() / columns, columns, stride: columns };
        Self::from_exclusive(View { first: values.as_mut_ptr(), shape, borrow: PhantomData })
    }

    /// `view` must come from a mutable pointer, and overlap nothing that stays in use.
    fn from_exclusive(view: View<'a, E>) -> Self {
        Self { view, borrow: PhantomData }
    }

    pub fn view(&self) -> View<'_, E> {
        self.view
    }

    pub fn into_view(self) -> View<'a, E> {
        self.view
    }

    pub fn reborrow(&mut self) -> ViewMut<'_, E> {
        ViewMut::from_exclusive(self.view)
    }

    #[inline]
    pub fn rows(&mut self, rows: Range<usize>) -> ViewMut<'_, E> {
        ViewMut::from_exclusive(self.view.rows(rows))
    }

    #[inline]
    pub fn only_row(&mut self, row: usize) -> ViewMut<'_, E> {
        self.rows(row..row + 1)
    }

    #[inline]
    pub fn columns(&mut self, columns: Range<usize>) -> ViewMut<'_, E> {
        ViewMut::from_exclusive(self.view.columns(columns))
    }

    /// `N` equal groups of columns.
    #[inline]
    pub fn groups<const N: usize>(self) -> [Self; N] {
        self.view.groups().map(Self::from_exclusive)
    }

    /// Runs of at most `width` columns, each with its range.
    pub fn strips(self, width: usize) -> impl Iterator<Item = (Range<usize>, Self)> {
        let view = self.view;
        let ranges = (0..view.width()).step_by(width).map(move |first| first..view.width().min(first + width));
        ranges.map(move |columns| (columns.clone(), Self::from_exclusive(view.columns(columns))))
    }

    /// Splits off the first `count` rows, and keeps the others.
    #[inline]
    pub fn take_rows(&mut self, count: usize) -> Self {
        let taken = self.view.rows(0..count);
        self.view = self.view.rows(count..self.view.height());
        Self::from_exclusive(taken)
    }

    #[inline]
    pub fn row(&mut self, row: usize) -> &mut [E] {
        assert!(row < self.view.height());
        // SAFETY: the view borrows each of its rows exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.view.at(row, 0).cast_mut(), self.view.width()) }
    }

    pub fn fill_zero(&mut self) {
        (0..self.view.height()).for_each(|row| self.row(row).fill(E::zeroed()));
    }

    /// Copies rows of any width: they are cut to this view's, or filled up with zeros.
    pub fn copy_from(&mut self, source: View<E>) {
        assert_eq!(source.height(), self.view.height());
        let common = source.width().min(self.view.width());
        for row in 0..source.height() {
            let (copied, rest) = self.row(row).split_at_mut(common);
            copied.copy_from_slice(&source.row(row)[..common]);
            rest.fill(E::zeroed());
        }
    }
}
