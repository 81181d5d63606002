//! The forward pass on fused CPU kernels, for any shape. Frames lie in the vector lanes from the FFT to the matmuls, so
//! nothing is transposed in between (see [`tiling`]). In bf16 only the matmuls' operands are rounded.
//!
//! Training runs the same pass with a [`Tape`] that keeps every step, and its backward pass builds on these modules.

pub mod bins;
pub mod filter;
mod griffin_lim;
pub mod projection;
mod stage;
pub mod strips;
pub mod tiling;
pub mod tokens;

use std::sync::Arc;

use anyhow::Result;
use melwave_kernels::channel_major::{Operands, TOKENS};
use melwave_kernels::{Floats, Pool};

use self::bins::StageInput;
pub use self::griffin_lim::{Conditioning, halve_dc};
pub use self::stage::{Block, PackedLinear, Spectra, Stage};
use self::strips::Strips;
use self::tiling::{Scratch, Tables, Threads, Tiling};
use super::constants::BANDS;
use super::{Engine, Pieces, Plan};

/// The weights of a group of stages, as the kernels take them.
pub struct Stages {
    rounds: usize,
    /// In the first group: where the bands' tokens lie in the flat weights.
    band: Option<usize>,
    /// One tile in which every frame has those tokens.
    first_tokens: Floats,
    pub stages: Vec<Stage>,
}

/// The values of one pass.
pub struct Tape {
    /// For a backward pass. Otherwise the first few buffers take turns.
    keeps_all: bool,
    pub conditioning: Conditioning,
    pub spectra: Vec<Spectra>,
    /// The tokens as they came, and after each `read` and each block.
    pub hidden: Vec<Floats>,
}

impl Tape {
    pub fn new(plan: &Plan, keeps_all: bool) -> Self {
        let steps = plan.stages.len() * (1 + plan.config.blocks);
        Self {
            keeps_all,
            conditioning: Conditioning::default(),
            spectra: plan.stages.iter().map(|_| Spectra::default()).collect(),
            hidden: (0..=steps).map(|_| Floats::default()).collect(),
        }
    }
}

/// What lives no longer than one pass.
#[derive(Default)]
pub struct Workspace {
    /// What the next stage reads, and in the end the result.
    pub signal: Strips,
    spare_signal: Strips,
    /// Griffin-Lim's last samples, or a stage's corrected spectrum.
    pub spectrum: Floats,
}

impl Stages {
    pub fn new(plan: &Plan) -> Self {
        let stages = plan.stages.iter().map(Stage::new).collect();
        Self { rounds: plan.config.rounds, band: plan.band, first_tokens: Floats::default(), stages }
    }

    pub fn load(&mut self, threads: &mut Threads, tables: &Tables, flat: &[f32]) {
        if let Some(offset) = self.band {
            repeat_bands(tables, &flat[offset..][..BANDS * tables.width], &mut self.first_tokens);
        }
        let blocks = self.stages.iter_mut().flat_map(|stage| &mut stage.blocks);
        threads.each(blocks, |_, block| block.load(tables.operands, flat));
        let ends = self.stages.iter_mut().flat_map(|stage| [&mut stage.read, &mut stage.write]);
        threads.each(ends, |_, layers| layers.iter_mut().for_each(|layer| layer.load(tables.operands, flat)));
    }

    /// Whether a gradient goes on from this stage into its input signal. Griffin-Lim has no weights to take it.
    pub fn passes_signal_back(&self, stage: usize) -> bool {
        stage > 0 || self.band.is_none()
    }

    /// Leaves the signal in the `workspace`, and returns the tokens. A later group goes on from the tokens in
    /// `tape.hidden[0]` and the workspace's signal.
    pub fn forward<'a>(
        &self,
        threads: &mut Threads,
        tiling: Tiling,
        pieces: Pieces,
        tape: &'a mut Tape,
        workspace: &mut Workspace,
    ) -> &'a [f32] {
        let Tape { keeps_all, ref mut conditioning, ref mut spectra, ref mut hidden } = *tape;
        let slot = |step: usize| if keeps_all { step } else { step % 2 };
        conditioning.load(threads, tiling, pieces.mel);
        if self.band.is_some() {
            griffin_lim::run(threads, tiling, conditioning, pieces.keys, self.rounds, workspace);
        }
        let mut step = 0;
        for (index, stage) in self.stages.iter().enumerate() {
            let spectra = &mut spectra[if keeps_all { index } else { 0 }];
            let keeps_plain = keeps_all && self.passes_signal_back(index);
            spectra.analyse(threads, tiling, conditioning, &workspace.signal, keeps_plain);
            let given = StageInput { relative: &spectra.relative, envelope: &conditioning.envelope };
            for layer in 0..=stage.blocks.len() {
                let [input, output] = hidden.get_disjoint_mut([slot(step), slot(step + 1)]).expect("neighbours");
                let input = if step == 0 && self.band.is_some() { &self.first_tokens } else { &*input };
                match layer {
                    0 => stage.read(threads, tiling, given, input, output),
                    _ => stage.blocks[layer - 1].forward(threads, tiling, input, output),
                }
                step += 1;
            }
            stage.write(threads, tiling, given, &hidden[slot(step)], &mut workspace.spectrum);
            griffin_lim::synthesize(threads, tiling, &mut workspace.spectrum, &mut workspace.signal);
        }
        &hidden[slot(step)]
    }
}

/// Fills one `tile`, in which every frame has the `[BANDS, width]` tokens.
fn repeat_bands(tables: &Tables, tokens: &[f32], tile: &mut Floats) {
    let tile = tile.resize(tables.groups.len() * tables.unit_len());
    for (band, values) in tokens.chunks_exact(tables.width).enumerate() {
        let token = band * tables.lanes;
        let rows = tokens::rows_mut(&mut tile[token / TOKENS * tables.unit_len()..]);
        for (row, &value) in rows.iter_mut().zip(values) {
            row[token % TOKENS..][..tables.lanes].fill(value);
        }
    }
}

/// A whole model, packed once for any number of streams and threads.
pub struct Weights {
    plan: Plan,
    tables: Tables,
    stages: Stages,
}

impl Weights {
    pub fn new(plan: Plan, flat: &[f32], operands: Operands, pool: &Pool) -> Self {
        let tables = Tables::new(&plan, plan.transform.clone(), operands);
        let mut stages = Stages::new(&plan);
        pool.run(&mut Scratch::for_pool(pool, operands), |threads| stages.load(threads, &tables, flat));
        Self { plan, tables, stages }
    }
}

/// What one stream or clip needs beside the [`Weights`].
pub struct State {
    weights: Arc<Weights>,
    pool: Pool,
    tape: Tape,
    workspace: Workspace,
    scratch: Vec<Scratch>,
}

impl State {
    pub fn new(weights: Arc<Weights>, pool: Pool) -> Self {
        Self {
            tape: Tape::new(&weights.plan, false),
            workspace: Workspace::default(),
            scratch: Scratch::for_pool(&pool, weights.tables.operands),
            weights,
            pool,
        }
    }
}

impl Engine for State {
    type Pending = Vec<f32>;

    fn launch(&mut self, pieces: Pieces) -> Result<Vec<f32>> {
        let tiling = Tiling { tables: &self.weights.tables, items: pieces.keys.len(), frames: pieces.frames };
        let mut signals = vec![0.0; tiling.items * tiling.samples()];
        self.pool.run(&mut self.scratch, |threads| {
            self.weights.stages.forward(threads, tiling, pieces, &mut self.tape, &mut self.workspace);
            self.workspace.signal.export(threads, tiling, &mut signals);
        });
        Ok(signals)
    }

    fn wait(mut signals: Vec<f32>, take: impl FnOnce(&mut [f32]) -> Result<()>) -> Result<()> {
        take(&mut signals)
    }
}
