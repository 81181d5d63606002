//! One device's part of training. Every replica applies the same update to its own copy, so weights never travel.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::carried::Carried;
use super::checkpoint::State;
use super::loader::Work;
use super::memory::{Need, Workload};
use super::outcome::{InFlight, REQUESTS};
use super::pipeline::Pipeline;
use super::requests::Requests;
use super::{Setup, schedule};
use crate::data::Corpus;
use crate::device::group::Collective;
use crate::device::{Buffer, Device};
use crate::kernels::flat::{OptimizerState, drain};
use crate::model::{Compute, Extractor, Features, Model, Score, Scorer, Spec, Training, open_network, passages};
use crate::observer::Stopped;

pub struct Replica<'a> {
    // Dropped first: after a failure that ends the transfers which freeing the buffers would wait for.
    pub collective: Collective,
    pub device: Device,
    extractor: Extractor,
    setup: &'a Setup<'a>,
    spec: &'a Spec,
    pipeline: Pipeline,
    optimizer: OptimizerState,
    /// The loaded step: its micro-batches here, and its samples everywhere.
    micro_batches: Vec<Features>,
    samples: usize,
    /// What is known of it from the start.
    account: Account,
}

/// What a replica has to say about itself at the end.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Account {
    /// In the last step.
    pub items: usize,
    pub buffer_uploads: usize,
    pub kernels: String,
    pub precision: String,
    pub peak_bytes: usize,
    /// What the memory check expected the peak to be at most.
    pub estimated_bytes: usize,
}

impl<'a> Replica<'a> {
    pub fn open(
        setup: &'a Setup,
        (spec, state): (&'a Spec, &State),
        workload: Workload,
        device: Device,
        collective: Collective,
    ) -> Result<Self> {
        let rank = collective.endpoint.rank;
        let plan = &setup.plan;
        let whole = spec.layout();
        let layout = spec.layout_of(plan.layers(rank));
        let other_recipes = &setup.config.training_recipes()[1..];
        let extractor =
            Extractor::with_recipes(&device, spec, if spec.model.is_pitched() { other_recipes } else { &[] })?;
        let Compute { kernels, precision } = setup.compute;
        let open = |layout| open_network(spec, layout, &device, &extractor, kernels, precision);
        let mut opened = open(&layout)?;
        other_recipes.iter().try_for_each(|recipe| opened.value.add_recipe(recipe))?;
        let mut fallbacks = collective.endpoint.share(&opened.fallback)?;
        fallbacks.dedup();
        if rank == setup.group.primary {
            fallbacks.iter().flatten().for_each(|fallback| setup.observer.warn(fallback));
        }
        let need = Need::new(setup, spec, workload, (rank, &device, &*opened.value), || Ok(open(&whole)?.value))?;
        let estimated_bytes = need.check(setup, spec, &device, &collective)?;

        let own = |values: &[f32]| device.upload(&layout.take(&whole, values));
        let optimizer = OptimizerState {
            weights: own(&state.weights)?,
            first_moment: own(&state.first_moment)?,
            second_moment: own(&state.second_moment)?,
            ema: own(&state.ema)?,
        };
        opened.value.load_weights(&optimizer.weights)?;
        let carried = Carried::scatter(&state.carried, setup.config, plan, rank, &device)?;
        let kernels = opened.kernels.into();
        let precision = opened.precision.into();
        Ok(Self {
            pipeline: Pipeline::new(opened.value, carried, &layout, rank, plan.lanes(), &device)?,
            micro_batches: Vec::new(),
            samples: 0,
            account: Account { kernels, precision, estimated_bytes, ..Account::default() },
            collective,
            device,
            extractor,
            setup,
            spec,
            optimizer,
        })
    }

    /// Takes the next step's items to the device and computes their features there.
    pub fn load(&mut self, work: &Work) -> Result<()> {
        let train = &self.setup.config.train;
        self.micro_batches.truncate(work.micro_batches.len());
        for (index, micro_batch) in work.micro_batches.iter().enumerate() {
            if index == self.micro_batches.len() {
                self.micro_batches.push(Features::empty(&self.device)?);
            }
            self.extractor.extract(&micro_batch.batch, Some(train), &mut self.micro_batches[index])?;
            self.pipeline.carried.restart(index, &micro_batch.restarts)?;
        }
        self.samples = work.samples;
        Ok(())
    }

    /// Forward, backward, clipping and AdamW on the loaded items, without waiting for the device.
    /// `requests` is asked as late as possible.
    pub fn step(&mut self, step: u64, requests: impl FnOnce() -> Requests) -> Result<InFlight> {
        let config = &self.setup.config.train;
        let pipeline = &mut self.pipeline;
        let training = Training { loss_scale: 1.0 / self.samples as f32, seed: config.seed, step };
        pipeline.run(&self.micro_batches, training, &self.collective)?;

        let requests = requests();
        if requests.any() {
            pipeline.totals.write(REQUESTS, &requests.votes())?;
        }
        if self.setup.plan.is_pipeline() {
            pipeline.add_squared_norm()?;
            self.collective.sum(&mut [&mut pipeline.totals])?;
        } else {
            self.collective.sum(&mut [&mut pipeline.gradient, &mut pipeline.totals])?;
            pipeline.add_squared_norm()?;
        }
        schedule::adamw(config, step).apply(&mut self.optimizer, &pipeline.gradient, &pipeline.totals)?;
        pipeline.network.load_weights(&self.optimizer.weights)?;
        Ok(InFlight { step, samples: self.samples, totals: drain(&mut pipeline.totals, &mut pipeline.gradient)? })
    }

    /// The loss of a whole `model` on this device. A network that has all layers lends its workspace.
    pub fn score(&mut self, model: &Model, corpus: &Corpus, goes_on: &dyn Fn() -> bool) -> Result<Option<f64>> {
        let Setup { plan, compute, .. } = self.setup;
        let Self { spec, device, extractor, .. } = &mut *self;
        let open = || open_network(spec, &spec.layout(), device, extractor, compute.kernels, compute.precision);
        let mut whole = plan.is_pipeline().then(open).transpose()?.map(|opened| opened.value);
        let network = whole.as_mut().unwrap_or(&mut self.pipeline.network);
        let weights = self.device.upload(&model.weights)?;
        network.load_weights(&weights)?;
        let mut scorer =
            Scorer { spec: self.spec, network: &mut **network, extractor: &mut self.extractor, device: &self.device };
        let clips = scorer.score(corpus, &passages(self.spec, corpus), &|_| goes_on().then_some(()).ok_or(Stopped));
        self.pipeline.network.load_weights(&self.optimizer.weights)?;
        match clips {
            Err(error) if error.is::<Stopped>() => Ok(None),
            clips => Ok(Some(clips?.into_iter().sum::<Score>().loss())),
        }
    }

    /// All replicas call this together, and the primary gets the state of the whole model and batch.
    pub fn gather(&self) -> Result<Option<State>> {
        let endpoint = &self.collective.endpoint;
        let primary = self.setup.group.primary;
        let carried = endpoint.sum(self.pipeline.carried.own_table()?)?;
        let OptimizerState { weights, first_moment, second_moment, ema } = &self.optimizer;
        if endpoint.rank != primary {
            for buffer in [weights, first_moment, second_moment, ema].iter().filter(|_| self.setup.plan.is_pipeline()) {
                endpoint.send_values(primary, &buffer.to_vec()?);
            }
            return Ok(None);
        }
        Ok(Some(State {
            weights: self.with_other_groups(weights)?,
            first_moment: self.with_other_groups(first_moment)?,
            second_moment: self.with_other_groups(second_moment)?,
            ema: self.with_other_groups(ema)?,
            carried,
        }))
    }

    fn with_other_groups(&self, own: &Buffer<f32>) -> Result<Vec<f32>> {
        let endpoint = &self.collective.endpoint;
        let plan = &self.setup.plan;
        if !plan.is_pipeline() {
            return own.to_vec();
        }
        let whole = self.spec.layout();
        let mut values = vec![0.0; whole.len()];
        for rank in 0..plan.ranks {
            let part = if rank == endpoint.rank { own.to_vec()? } else { endpoint.receive_values(rank)? };
            self.spec.layout_of(plan.layers(rank)).put(&whole, &part, &mut values);
        }
        Ok(values)
    }

    /// All replicas call this together, and each gets the accounts of all.
    pub fn accounts(&self) -> Result<Vec<Account>> {
        self.collective.endpoint.share(&Account {
            items: self.micro_batches.iter().map(|features| features.items.len()).sum(),
            buffer_uploads: self.extractor.uploads(),
            peak_bytes: self.device.peak_bytes(),
            ..self.account.clone()
        })
    }
}
