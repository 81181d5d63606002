//! The numbers that define the spectral model and its loss. Every form reads them here, the CUDA kernels too.

macro_rules! constants {
    ($($(#[$doc:meta])* pub const $name:ident: $kind:ty = $value:expr;)*) => {
        $($(#[$doc])* pub const $name: $kind = $value;)*

        /// Each one's name, type and value, from which the CUDA kernels' header is written.
        pub const ALL: &[(&str, &str, f64)] = &[$((stringify!($name), stringify!($kind), $name as f64)),*];
    };
}

constants! {
    /// Frames beyond each end of an item or clip, which are computed and then cut.
    pub const MARGIN: usize = 4;
    /// Numbers that a stage reads, and writes, for one bin.
    pub const PER_BIN: usize = 6;
    /// Tokens in a frame.
    pub const BANDS: usize = 40;
    /// A block's depthwise filter is centred on its token.
    pub const FILTER_FRAMES: usize = 5;
    pub const FILTER_BANDS: usize = 3;
    pub const FILTER_TAPS: usize = FILTER_FRAMES * FILTER_BANDS;

    /// The envelope is scaled toward the mel this often, and then raised by `ENVELOPE_FLOOR`.
    pub const ENVELOPE_ROUNDS: usize = 3;
    pub const ENVELOPE_FLOOR: f32 = 1e-5;
    /// A stage reads the envelope as 1 plus its logarithm in units of so many nats.
    pub const LEVEL_NATS: f32 = 3.0;
    /// Of the last round's change, added again in a Griffin-Lim round.
    pub const MOMENTUM: f32 = 0.8;

    /// The hash of Griffin-Lim's first phases, which gives one of `PHASE_STEPS` parts of a turn.
    pub const PHASE_STRIDE: u32 = 4099;
    pub const PHASE_MULTIPLIER: u32 = 0x045d_9f3b;
    pub const PHASE_STEPS: u32 = 1 << 16;

    /// Added under the square root: of a bin's power in a projection, of the RMS norm, and of the relative spectrum's
    /// power as a stage reads and writes.
    pub const MODULUS_EPSILON: f32 = 1e-14;
    pub const NORM_EPSILON: f32 = 1e-6;
    pub const READ_EPSILON: f32 = 1e-3;
    pub const WRITE_EPSILON: f32 = 0.1;

    /// The power to which the loss raises magnitudes.
    pub const COMPRESSION: f32 = 0.3;
    /// The loss's pulse term takes a spectrum of the signal every `LOUDNESS_HOP` samples, and then one of each bin's
    /// compressed magnitude every `PULSE_HOP` frames, both of this size.
    pub const PULSE_SIZE: usize = 64;
    pub const LOUDNESS_HOP: usize = 16;
    pub const PULSE_HOP: usize = 32;
    /// Added under the square root in the loss: of an item's mean square, a bin's power, a phase step's squared error,
    /// and a power in the pulse term's second spectrum.
    pub const LEVEL_EPSILON: f32 = 1e-6;
    pub const BIN_EPSILON: f32 = 1e-7;
    pub const STEP_EPSILON: f32 = 1e-6;
    pub const PULSE_EPSILON: f32 = 1e-8;
}
