//! A quad as a plain array. This defines what `neon.rs` and `simd128.rs` compute in its place.

use bytemuck::cast;

pub type Quad = [f32; 4];

/// As SSE2 has.
pub const REGISTERS: usize = 16;

/// Functions that compute each lane from the same lane of their arguments, read as that type.
macro_rules! lanewise {
    ($($(#[$doc:meta])* fn $name:ident $(<$bits:ident>)? ($($argument:ident),+) as $type:ty $body:block)*) => {$(
        $(#[$doc])*
        #[inline(always)]
        pub fn $name $(<const $bits: i32>)? ($($argument: Quad),+) -> Quad {
            #[inline(always)]
            fn lane $(<const $bits: i32>)? ($($argument: $type),+) -> f32 {
                cast($body)
            }
            [
                lane $(::<$bits>)? ($(cast($argument[0])),+),
                lane $(::<$bits>)? ($(cast($argument[1])),+),
                lane $(::<$bits>)? ($(cast($argument[2])),+),
                lane $(::<$bits>)? ($(cast($argument[3])),+),
            ]
        }
    )*};
}

lanewise! {
    fn add(a, b) as f32 { a + b }
    fn sub(a, b) as f32 { a - b }
    fn mul(a, b) as f32 { a * b }
    fn div(a, b) as f32 { a / b }
    /// Rounded once or twice. Where the instruction may be missing, `f32::mul_add` is a slow library call.
    fn mul_add(a, b, addend) as f32 { a * b + addend }
    fn neg(a) as f32 { -a }
    fn sqrt(a) as f32 { a.sqrt() }
    /// A NaN in `a` comes through, here and in [`min`].
    fn max(a, b) as f32 { if b > a { b } else { a } }
    fn min(a, b) as f32 { if b < a { b } else { a } }
    /// All bits set, or none.
    fn is_positive(a) as f32 { -i32::from(a > 0.0) }
    fn and(a, b) as u32 { a & b }
    fn or(a, b) as u32 { a | b }
    fn add_integers(a, b) as u32 { a.wrapping_add(b) }
    fn sub_integers(a, b) as u32 { a.wrapping_sub(b) }
    /// The dot product of each lane's two i16, as an i32.
    fn dot_words(a, b) as [i16; 2] { i32::from(a[0]) * i32::from(b[0]) + i32::from(a[1]) * i32::from(b[1]) }
    fn from_integers(a) as i32 { a as f32 }
    fn shift_left<BITS>(a) as u32 { a << BITS }
    fn shift_right<BITS>(a) as u32 { a >> BITS }
    fn shift_right_signed<BITS>(a) as i32 { a >> BITS }
}

#[inline(always)]
pub fn splat(value: f32) -> Quad {
    [value; 4]
}

#[inline(always)]
pub fn lanes(a: Quad) -> [f32; 4] {
    a
}

/// The lanes of `a` from the `first` on, which is 1, 2 or 3, followed by those of `b`.
#[inline(always)]
pub fn lanes_from(a: Quad, b: Quad, first: usize) -> Quad {
    let both: [f32; 8] = cast([a, b]);
    [both[first], both[first + 1], both[first + 2], both[first + 3]]
}

#[inline(always)]
pub fn interleave(a: Quad, b: Quad) -> [Quad; 2] {
    [[a[0], b[0], a[1], b[1]], [a[2], b[2], a[3], b[3]]]
}

/// Each of the eight 16-bit values in `a` becomes the high half of a lane.
#[inline(always)]
pub fn widen_to_high_halves(a: Quad) -> [Quad; 2] {
    cast(cast::<_, [u16; 8]>(a).map(|half| u32::from(half) << 16))
}

#[inline(always)]
pub fn high_halves(quads: [Quad; 2]) -> Quad {
    cast(cast::<_, [u32; 8]>(quads).map(|lane| (lane >> 16) as u16))
}
