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
    /// A block's depthwise filter is centred on its token, but with the pitch source it ends at the token's frame.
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

    /// With the pitch source: the numbers for one bin, without and with `neighbours`, those that tell what a recipe
    /// shows of a band, and how much of the pulses each stage adds beside its taps.
    pub const PITCHED_PER_BIN: usize = 8;
    pub const NEIGHBOURS_PER_BIN: usize = 10;
    pub const TRAITS: usize = 7;
    pub const PULSE_SHARE: f32 = 0.1;
    /// The candidates for the pitch, up to 1,335 Hz.
    pub const LOWEST_PITCH: f32 = 50.0;
    pub const PITCHES: usize = 456;
    pub const PITCHES_PER_OCTAVE: usize = 96;
    /// A peak of salience is sought so many candidates each way, helped by so many frames, up to the next one.
    pub const PEAK_REACH: usize = 4;
    pub const NEARBY_FRAMES: usize = 5;
    /// The least level that a salience is relative to, and the least curvature of its peak.
    pub const SALIENCE_EPSILON: f32 = 1e-12;
    pub const CURVATURE_EPSILON: f32 = 1e-9;
    /// The salience at which the start is half pulses and half noise, and the scale of that sigmoid.
    pub const VOICED: f32 = 0.12;
    pub const VOICING_WIDTH: f32 = 0.03;
    /// With `unvoiced`, the slope of the sigmoid from noise to pulses, for each multiple of that salience.
    pub const UNVOICED_SLOPE: f32 = 4.0;
    /// With `refine`, a pitch moves by at most `FIT_REACH` candidates over its hertz, which is 17 Hz, or by
    /// `LEAST_FIT_REACH` candidates. The fit has at most so many harmonics.
    pub const FIT_REACH: f32 = 2400.0;
    pub const LEAST_FIT_REACH: f32 = 3.0;
    pub const FIT_HARMONICS: usize = 28;
    /// The pulse train's turn is counted in so many parts, and starts at a multiple of the key.
    pub const TURN_STEPS: u32 = 1 << 24;
    pub const TURN_MULTIPLIER: u32 = 10_368_889;
    /// The most that the pitch changes over a window, as a share of itself.
    pub const MOST_GLIDE: f32 = 0.4;
    /// In samples, of the bell around a pulse.
    pub const PULSE_WIDTH: f32 = 6.0;
    /// A pulse rings with the envelope plus so much of its peak.
    pub const RINGING_FLOOR: f32 = 1e-3;

    /// The power to which the loss raises magnitudes.
    pub const COMPRESSION: f32 = 0.3;
    /// The loss's pulse term takes a spectrum of the signal every quarter of a window, and then one of each bin's
    /// compressed magnitude every `PULSE_HOP` frames. Both have this size, the first times the loss's scale.
    pub const PULSE_SIZE: usize = 64;
    pub const PULSE_HOP: usize = 32;
    /// The texture term compares means over patches of so many frames and bins: of the compressed magnitude, and of its
    /// distance from the mean of those `ROUGHNESS_REACH` bins below and above.
    pub const PATCH_FRAMES: usize = 8;
    pub const PATCH_BINS: usize = 12;
    pub const ROUGHNESS_REACH: usize = 2;
    pub const PATCH_LEVEL_WEIGHT: f32 = 0.5;
    /// The band term compares the power in so many triangles on the mel scale.
    pub const POWER_BANDS: usize = 40;
    /// Added under the square root in the loss: of an item's mean square, a bin's power, a phase step's squared error,
    /// and a power in the pulse term's second spectrum.
    pub const LEVEL_EPSILON: f32 = 1e-6;
    pub const BIN_EPSILON: f32 = 1e-7;
    pub const STEP_EPSILON: f32 = 1e-6;
    pub const PULSE_EPSILON: f32 = 1e-8;
}
