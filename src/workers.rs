//! A command's devices, each with its share of the clips.

use std::sync::Once;

use anyhow::Result;
use serde::Serialize;

use crate::data::{Span, scatter};
use crate::device::{Device, Guest, Selection, on_each_device};
use crate::model::{Compute, Opened};
use crate::observer::Observer;

pub struct Workers {
    /// Each with its id.
    devices: Guest<Vec<(String, Device)>>,
    primary: usize,
    compute: Compute,
    fallback_warning: Once,
}

/// One device, on its own thread.
pub struct Worker<'a> {
    pub id: &'a str,
    pub device: &'a Device,
    pub compute: Compute,
    pub observer: &'a dyn Observer,
    fallback_warning: &'a Once,
    /// The kernels and the precision of what it opened.
    method: [&'static str; 2],
}

/// How the primary device computed, and what each device did.
#[derive(Serialize)]
pub struct Usage {
    pub kernels: &'static str,
    pub precision: &'static str,
    devices: Vec<Load>,
}

#[derive(Serialize)]
struct Load {
    id: String,
    clips: usize,
}

impl Worker<'_> {
    pub fn adopt<K: ?Sized>(&mut self, opened: Opened<K>) -> Box<K> {
        if let Some(fallback) = opened.fallback {
            self.fallback_warning.call_once(|| self.observer.warn(&fallback));
        }
        self.method = [opened.kernels, opened.precision];
        opened.value
    }

    pub fn on<'b>(&'b self, device: &'b Device, observer: &'b dyn Observer) -> Worker<'b> {
        Worker { device, observer, ..*self }
    }
}

impl Workers {
    pub fn open(selection: &Selection, compute: Compute) -> Result<Self> {
        let ids = selection.members.iter().map(|member| member.id.clone());
        let devices = Guest::open(|| anyhow::Ok(ids.zip(selection.open_all()?).collect()))?;
        Ok(Self { devices, primary: selection.primary, compute, fallback_warning: Once::new() })
    }

    /// One for each core, for work that does not share itself out.
    pub fn cores() -> Result<Self> {
        Ok(Self::new(vec![("cpu".into(), Device::cpu(1)?); rayon::current_num_threads()], 0, Compute::default()))
    }

    pub fn new(devices: Vec<(String, Device)>, primary: usize, compute: Compute) -> Self {
        Self { devices: Guest::new(devices), primary, compute, fallback_warning: Once::new() }
    }

    pub fn count(&self) -> usize {
        self.devices.len()
    }

    pub fn primary<'a>(&'a self, observer: &'a dyn Observer) -> Worker<'a> {
        self.worker(self.primary, observer)
    }

    fn worker<'a>(&'a self, device: usize, observer: &'a dyn Observer) -> Worker<'a> {
        let Self { devices, compute, fallback_warning, .. } = self;
        let (id, device) = &devices[device];
        Worker { id, device, compute: *compute, observer, fallback_warning, method: [""; 2] }
    }

    /// Deals `spans` to the devices by length. One that gets none idles.
    pub fn share<T: Send>(
        &self,
        spans: &[Span],
        observer: &dyn Observer,
        work: impl Fn(&mut Worker, &[Span]) -> Result<T> + Sync,
    ) -> Result<(Vec<T>, Usage)> {
        let lists = scatter(spans, self.count());
        let busy = || (0..lists.len()).filter(|&device| !lists[device].is_empty());
        let jobs = busy().map(|device| (self.devices[device].0.as_str(), device));
        let done = on_each_device(jobs, observer, |device, observer| {
            let mut worker = self.worker(device, observer);
            Ok((work(&mut worker, &lists[device])?, worker.method))
        })?;
        let (results, methods): (Vec<T>, Vec<_>) = done.into_iter().unzip();
        let primary = busy().position(|device| device == self.primary).unwrap_or(0);
        let [kernels, precision] = methods.get(primary).copied().unwrap_or_default();
        let clips = lists.iter().map(|list| list.chunk_by(|a, b| a.clip == b.clip).count());
        let devices = self.devices.iter().zip(clips).map(|((id, _), clips)| Load { id: id.clone(), clips }).collect();
        Ok((results, Usage { kernels, precision, devices }))
    }
}
