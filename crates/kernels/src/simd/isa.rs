//! Which instruction set the kernels use, and the macros that compile a kernel for each.

use std::sync::LazyLock;

#[cfg(target_arch = "x86_64")]
use super::amx::{Amx, Hardware};
#[cfg(target_arch = "x86_64")]
use super::{Avx2, Avx512};
use super::{Portable, Simd};

/// An instruction set that this processor is known to have.
#[derive(Clone, Copy, Debug)]
pub enum Isa {
    Portable(Portable),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512<false>),
    #[cfg(target_arch = "x86_64")]
    Avx512Bf16(Avx512<true>),
    /// The same vectors, beside AMX.
    #[cfg(target_arch = "x86_64")]
    Amx(Avx512<true>, Amx),
}

/// `dispatch!(isa, |simd| body)` compiles `body` for each instruction set, and runs it on `isa`.
#[macro_export]
macro_rules! dispatch {
    ($isa:expr, |$simd:ident| $body:expr) => {{
        use $crate::simd::{Isa, Simd};
        match $isa {
            Isa::Portable($simd) => Simd::enter(
                $simd,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx2($simd) => Simd::enter(
                $simd,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512($simd) => Simd::enter(
                $simd,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            Isa::Avx512Bf16($simd) | Isa::Amx($simd, _) => Simd::enter(
                $simd,
                #[inline(always)]
                || $body,
            ),
        }
    }};
}
pub use dispatch;

/// [`dispatch!`] for a body with no bf16 in it, which is compiled for AVX-512 only once.
#[macro_export]
macro_rules! dispatch_f32 {
    ($isa:expr, |$simd:ident| $body:expr) => {{
        use $crate::simd::{F32Isa, Simd};
        match $isa.for_f32() {
            F32Isa::Portable($simd) => Simd::enter(
                $simd,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            F32Isa::Avx2($simd) => Simd::enter(
                $simd,
                #[inline(always)]
                || $body,
            ),
            #[cfg(target_arch = "x86_64")]
            F32Isa::Avx512($simd) => Simd::enter(
                $simd,
                #[inline(always)]
                || $body,
            ),
        }
    }};
}
pub use dispatch_f32;

/// The instruction sets that differ in f32.
pub enum F32Isa {
    Portable(Portable),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512<false>),
}

/// Holds the kernels to an older instruction set, to measure or to repeat what another machine does.
const LIMIT_VARIABLE: &str = "MELWAVE_MAX_ISA";
const LEVELS: [&str; 5] = ["portable", "avx2", "avx512", "avx512-bf16", "amx"];

/// `MELWAVE_MAX_ISA` names no instruction set.
#[derive(Debug)]
pub struct UnknownLimit {
    pub cause: String,
    pub remedy: String,
}

fn limit() -> Result<usize, UnknownLimit> {
    parse_limit(&std::env::var_os(LIMIT_VARIABLE).unwrap_or_default().to_string_lossy())
}

fn parse_limit(name: &str) -> Result<usize, UnknownLimit> {
    let level = LEVELS.iter().position(|level| level.eq_ignore_ascii_case(name));
    level.or(name.is_empty().then_some(LEVELS.len())).ok_or_else(|| UnknownLimit {
        cause: format!("{LIMIT_VARIABLE} is {name:?}, which is no instruction set"),
        remedy: format!("unset it, or use one of {}", LEVELS.join(", ")),
    })
}

impl Isa {
    /// All that this processor can run, the fastest last.
    pub fn available() -> Vec<Self> {
        let candidates = [
            Some(Self::Portable(Portable)),
            #[cfg(target_arch = "x86_64")]
            Avx2::detect().map(Self::Avx2),
            #[cfg(target_arch = "x86_64")]
            Avx512::detect().map(Self::Avx512),
            #[cfg(target_arch = "x86_64")]
            Avx512::detect().map(Self::Avx512Bf16),
            #[cfg(target_arch = "x86_64")]
            Avx512::detect().zip(Hardware::detect()).map(|(simd, unit)| Self::Amx(simd, Amx::Hardware(unit))),
        ];
        candidates.into_iter().flatten().collect()
    }

    /// The fastest that `MELWAVE_MAX_ISA` allows. [`Self::check_limit`] reports a wrong value.
    pub fn best() -> Self {
        static BEST: LazyLock<Isa> = LazyLock::new(|| Isa::best_up_to(limit().unwrap_or(LEVELS.len())));
        *BEST
    }

    pub fn check_limit() -> Result<(), UnknownLimit> {
        limit().map(drop)
    }

    fn best_up_to(level: usize) -> Self {
        Self::available().into_iter().rfind(|isa| isa.level() <= level).unwrap_or(Self::Portable(Portable))
    }

    /// Its index in [`LEVELS`].
    fn level(self) -> usize {
        match self {
            Self::Portable(_) => 0,
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(_) => 1,
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(_) => 2,
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Bf16(_) => 3,
            #[cfg(target_arch = "x86_64")]
            Self::Amx(..) => 4,
        }
    }

    pub fn for_f32(self) -> F32Isa {
        match self {
            Self::Portable(simd) => F32Isa::Portable(simd),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(simd) => F32Isa::Avx2(simd),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(simd) => F32Isa::Avx512(simd),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Bf16(simd) | Self::Amx(simd, _) => F32Isa::Avx512(simd.without_bf16()),
        }
    }

    pub fn lanes(self) -> usize {
        match self.for_f32() {
            F32Isa::Portable(simd) => simd.lanes(),
            #[cfg(target_arch = "x86_64")]
            F32Isa::Avx2(simd) => simd.lanes(),
            #[cfg(target_arch = "x86_64")]
            F32Isa::Avx512(simd) => simd.lanes(),
        }
    }

    pub fn has_amx(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Amx(..) => true,
            _ => false,
        }
    }

    /// Whether [`Simd::dot_pairs`] is one instruction.
    pub fn has_bf16(self) -> bool {
        match self {
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Bf16(_) | Self::Amx(..) => true,
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_gives_that_instruction_set_and_a_wrong_one_is_named() -> Result<(), UnknownLimit> {
        for isa in Isa::available() {
            assert_eq!(Isa::best_up_to(parse_limit(&LEVELS[isa.level()].to_uppercase())?).level(), isa.level());
        }
        assert_eq!(Some(Isa::best_up_to(parse_limit("")?).level()), Isa::available().pop().map(Isa::level));
        assert!(parse_limit("sse").is_err_and(|error| error.cause.contains("MELWAVE_MAX_ISA is \"sse\"")));
        Ok(())
    }
}
