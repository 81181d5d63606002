//! The type of the matrix operands, and which one is faster on this machine.

use super::Isa;

/// Master weights, accumulators and the loss are always f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Precision {
    F32,
    Bf16,
}

impl Precision {
    /// The faster one on this processor. The answer comes from what the processor and the system offer, never from a
    /// timing, so that a run gives the same bits every time.
    pub fn fastest() -> Self {
        Processor::detect().faster()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::Bf16 => "bf16",
        }
    }

    /// Of one value.
    pub fn bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::Bf16 => 2,
        }
    }
}

/// What decides the speed of bf16.
#[derive(Clone, Copy)]
struct Processor {
    /// Present, and granted by the system.
    amx: bool,
    avx512_bf16: bool,
    amd: bool,
}

impl Processor {
    fn detect() -> Self {
        let isa = Isa::best();
        #[cfg(target_arch = "x86_64")]
        let amd = std::arch::x86_64::__cpuid(0).ebx == u32::from_le_bytes(*b"Auth");
        #[cfg(not(target_arch = "x86_64"))]
        let amd = false;
        Self { amx: isa.has_amx(), avx512_bf16: isa.has_bf16(), amd }
    }

    /// AMD's `vdpbf16ps` does twice the work of an FMA in the same time. Intel's is no faster than two FMAs, so
    /// there only AMX makes bf16 pay.
    fn faster(self) -> Precision {
        if self.amx || (self.avx512_bf16 && self.amd) { Precision::Bf16 } else { Precision::F32 }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_xeon_gets_bf16_only_where_the_system_grants_amx() {
        let xeon = Processor { amx: true, avx512_bf16: true, amd: false };
        assert_eq!(xeon.faster(), Precision::Bf16);
        assert_eq!(Processor { amx: false, ..xeon }.faster(), Precision::F32);
    }

    #[test]
    fn an_epyc_gets_bf16_only_with_the_instruction() {
        let epyc = Processor { amx: false, avx512_bf16: true, amd: true };
        assert_eq!(epyc.faster(), Precision::Bf16);
        assert_eq!(Processor { avx512_bf16: false, ..epyc }.faster(), Precision::F32);
    }

    #[test]
    #[cfg(all(target_os = "linux", target_arch = "x86_64"))]
    fn the_vendor_is_the_one_that_linux_reports() -> std::io::Result<()> {
        assert_eq!(Processor::detect().amd, std::fs::read_to_string("/proc/cpuinfo")?.contains("AuthenticAMD"));
        Ok(())
    }
}
