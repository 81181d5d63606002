//! The instructions of AMX. It has eight tile registers, each of up to 16 rows of 16 words.

use std::arch::asm;
use std::arch::x86_64::__cpuid_count;
use std::cell::Cell;
use std::sync::OnceLock;

pub const SIDE: usize = 16;

#[derive(Clone, Copy, Debug)]
pub enum Amx {
    Hardware(Hardware),
    #[cfg(test)]
    Emulated,
}

/// Strides are in words.
pub trait Unit: Copy {
    /// Sets each register's count of rows. The contents are unspecified afterwards.
    fn configure(self, heights: [u8; 8]);
    /// # Safety
    /// The register's rows must be readable.
    unsafe fn load<const TO: usize>(self, from: *const f32, stride: usize);
    /// # Safety
    /// The register's rows must be writable.
    unsafe fn store<const FROM: usize>(self, to: *mut f32, stride: usize);
    /// `SUM += LEFT × RIGHT`, whose words are pairs.
    ///
    /// # Safety
    /// `LEFT` must be as high as `SUM`, and `RIGHT` must have all its rows.
    unsafe fn multiply<const SUM: usize, const LEFT: usize, const RIGHT: usize>(self);
}

/// Proof that the processor has AMX, and that this process may use it.
#[derive(Clone, Copy, Debug)]
pub struct Hardware(());

impl Hardware {
    pub fn detect() -> Option<Self> {
        const TILES_AND_BF16: u32 = 1 << 24 | 1 << 22;
        static PRESENT: OnceLock<bool> = OnceLock::new();
        let has_unit = || __cpuid_count(0, 0).eax >= 7 && __cpuid_count(7, 0).edx & TILES_AND_BF16 == TILES_AND_BF16;
        PRESENT.get_or_init(|| has_unit() && is_granted()).then_some(Self(()))
    }
}

/// Linux saves AMX's registers only for a process that has asked for them.
#[cfg(target_os = "linux")]
fn is_granted() -> bool {
    use std::ffi::c_long;
    const ARCH_PRCTL: c_long = 158;
    const ARCH_REQ_XCOMP_PERM: c_long = 0x1023;
    const XFEATURE_XTILEDATA: c_long = 18;
    unsafe extern "C" {
        fn syscall(number: c_long, ...) -> c_long;
    }
    // SAFETY: the request takes no pointer, and changes only what the kernel saves for this process.
    unsafe { syscall(ARCH_PRCTL, ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA) == 0 }
}

#[cfg(not(target_os = "linux"))]
fn is_granted() -> bool {
    false
}

impl Unit for Hardware {
    #[inline(always)]
    fn configure(self, heights: [u8; 8]) {
        thread_local!(static HEIGHTS: Cell<[u8; 8]> = const { Cell::new([0; 8]) });
        assert!(heights.iter().all(|&height| (1..=SIDE).contains(&height.into())));
        if HEIGHTS.replace(heights) != heights {
            // The first palette; from byte 16 each register's bytes in a row, and from byte 48 its rows.
            let mut layout = [0u8; 64];
            layout[0] = 1;
            layout[16..32].copy_from_slice(bytemuck::cast_slice(&[4 * SIDE as u16; 8]));
            layout[48..56].copy_from_slice(&heights);
            // SAFETY: `self` proves that AMX is there, and the layout is a valid one.
            unsafe { asm!("ldtilecfg [{}]", in(reg) layout.as_ptr(), options(nostack, readonly)) };
        }
    }

    #[inline(always)]
    unsafe fn load<const TO: usize>(self, from: *const f32, stride: usize) {
        // SAFETY: the caller vouches for the rows. The compiler keeps nothing of its own in these registers.
        unsafe { asm!("tileloadd tmm{}, [{} + {} * 4]", const TO, in(reg) from, in(reg) stride, options(nostack)) };
    }

    #[inline(always)]
    unsafe fn store<const FROM: usize>(self, to: *mut f32, stride: usize) {
        // SAFETY: the caller vouches for the rows.
        unsafe { asm!("tilestored [{} + {} * 4], tmm{}", in(reg) to, in(reg) stride, const FROM, options(nostack)) };
    }

    #[inline(always)]
    unsafe fn multiply<const SUM: usize, const LEFT: usize, const RIGHT: usize>(self) {
        // SAFETY: the caller vouches for the heights.
        unsafe { asm!("tdpbf16ps tmm{}, tmm{}, tmm{}", const SUM, const LEFT, const RIGHT, options(nostack)) };
    }
}

/// Lets a processor without AMX test the code around it.
#[cfg(test)]
pub mod emulated {
    use std::cell::RefCell;

    use super::{SIDE, Unit};

    #[derive(Clone, Copy)]
    pub struct Emulated;

    thread_local!(static REGISTERS: RefCell<[Vec<[f32; SIDE]>; 8]> = RefCell::default());

    fn halves(word: f32) -> [f32; 2] {
        [word.to_bits() << 16, word.to_bits() & 0xffff_0000].map(f32::from_bits)
    }

    impl Unit for Emulated {
        fn configure(self, heights: [u8; 8]) {
            REGISTERS.set(heights.map(|height| vec![[f32::NAN; SIDE]; height.into()]));
        }

        unsafe fn load<const TO: usize>(self, from: *const f32, stride: usize) {
            REGISTERS.with_borrow_mut(|registers| {
                for (row, words) in registers[TO].iter_mut().enumerate() {
                    // SAFETY: the caller vouches for the rows.
                    *words = unsafe { from.add(row * stride).cast::<[f32; SIDE]>().read_unaligned() };
                }
            });
        }

        unsafe fn store<const FROM: usize>(self, to: *mut f32, stride: usize) {
            REGISTERS.with_borrow(|registers| {
                for (row, &words) in registers[FROM].iter().enumerate() {
                    // SAFETY: the caller vouches for the rows.
                    unsafe { to.add(row * stride).cast::<[f32; SIDE]>().write_unaligned(words) };
                }
            });
        }

        unsafe fn multiply<const SUM: usize, const LEFT: usize, const RIGHT: usize>(self) {
            REGISTERS.with_borrow_mut(|registers| {
                let [sums, left, right] = registers.get_disjoint_mut([SUM, LEFT, RIGHT]).unwrap();
                assert_eq!((left.len(), right.len()), (sums.len(), SIDE));
                for (sums, left) in sums.iter_mut().zip(left) {
                    for (left, right) in left.map(halves).into_iter().zip(&*right) {
                        for (sum, right) in sums.iter_mut().zip(right.map(halves)) {
                            *sum += left[0] * right[0] + left[1] * right[1];
                        }
                    }
                }
            });
        }
    }
}
