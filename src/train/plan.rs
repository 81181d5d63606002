//! Who does what: the layers and items of each replica.

use std::ops::Range;

use anyhow::Result;

use crate::config::Config;
use crate::data::{Span, scatter};
use crate::error::usage;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    /// Each device has the whole model and some of the items
    Batch,
    /// Each device has some of the layers, and all items pass through it
    Layers,
}

/// With this many micro-batches for each group of a pipeline, the groups are busy for over two thirds of a step.
const MICRO_BATCHES_PER_GROUP: usize = 2;

#[derive(Clone, Debug)]
pub struct Plan {
    pub split: Split,
    pub ranks: usize,
    layers: usize,
    batch_size: usize,
    micro_batches: usize,
    /// A slot that carries state stays on one device and in one micro-batch, so that its state never has to move.
    pins_slots: bool,
}

impl Plan {
    pub fn new(config: &Config, split: Split, ranks: usize) -> Result<Self> {
        let layers = config.model.layers();
        let train = &config.train;
        if split == Split::Layers && ranks > layers {
            let cause = format!("--split layers cannot share {layers} layers among {ranks} devices");
            return Err(usage(cause, format!("use at most {layers} devices, or --split batch")));
        }
        let batch_size = train.batch_size;
        let micro_batches = train.micro_batches;
        Ok(Self { split, ranks, layers, batch_size, micro_batches, pins_slots: train.carry_state })
    }

    pub fn is_pipeline(&self) -> bool {
        self.split == Split::Layers && self.ranks > 1
    }

    pub fn layers(&self, rank: usize) -> Range<usize> {
        if self.is_pipeline() { even_part(0..self.layers, self.ranks, rank) } else { 0..self.layers }
    }

    /// How many micro-batches go forward before the first of them goes backward.
    pub fn lanes(&self) -> usize {
        if self.is_pipeline() { MICRO_BATCHES_PER_GROUP * self.ranks } else { 1 }
    }

    /// The slots of each of a replica's micro-batches, when slots are pinned or all items are equally long.
    pub fn slots(&self, rank: usize) -> Vec<Range<usize>> {
        let all = 0..self.batch_size;
        self.cut(if self.is_pipeline() { all } else { even_part(all, self.ranks, rank) })
    }

    /// A replica's micro-batches out of a step's whole batch. A spare device has none.
    pub fn share(&self, rank: usize, batch: &[Span]) -> Vec<Vec<Span>> {
        if self.pins_slots || self.is_pipeline() {
            return self.slots(rank).into_iter().map(|slots| batch[slots].to_vec()).collect();
        }
        let own = scatter(batch, self.ranks).swap_remove(rank);
        self.cut(0..own.len()).into_iter().map(|part| own[part].to_vec()).collect()
    }

    fn cut(&self, items: Range<usize>) -> Vec<Range<usize>> {
        let count = if self.micro_batches == 0 { self.lanes() } else { self.micro_batches }.min(items.len());
        (0..count).map(|index| even_part(items.clone(), count, index)).collect()
    }

    pub fn describe(&self, rank: usize) -> String {
        let layers = self.layers(rank);
        let slots = self.slots(rank);
        let share = match slots.iter().map(Range::len).sum::<usize>() {
            _ if self.is_pipeline() => format!("layers {}-{} of {}", layers.start + 1, layers.end, self.layers),
            0 => "idle".into(),
            items => format!("{items} of {} items", self.batch_size),
        };
        if slots.len() > 1 { format!("{share}, in {} passes", slots.len()) } else { share }
    }
}

/// Part `index` of `parts`, of which the first are the longer ones.
fn even_part(whole: Range<usize>, parts: usize, index: usize) -> Range<usize> {
    let start = |index: usize| whole.start + index * (whole.len() / parts) + index.min(whole.len() % parts);
    start(index)..start(index + 1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn plan(split: Split, ranks: usize, batch_size: usize, micro_batches: usize, pins_slots: bool) -> Plan {
        Plan { split, ranks, layers: 7, batch_size, micro_batches, pins_slots }
    }

    #[test]
    fn shares_are_as_even_as_they_can_be() {
        let describe = |plan: Plan| (0..plan.ranks).map(|rank| plan.describe(rank)).collect::<Vec<_>>();
        assert_eq!(describe(plan(Split::Batch, 3, 12, 0, false)), ["4 of 12 items"; 3]);
        assert_eq!(describe(plan(Split::Batch, 3, 2, 4, false)), ["1 of 2 items", "1 of 2 items", "idle"]);
        assert_eq!(
            describe(plan(Split::Layers, 2, 8, 0, false)),
            ["layers 1-4 of 7, in 4 passes", "layers 5-7 of 7, in 4 passes"]
        );
    }

    proptest! {
        #[test]
        fn every_item_meets_every_layer_once(
            pipeline: bool, pinned: bool, ranks in 1..=7usize, passes in 0..5usize,
            lengths in proptest::collection::vec(1..9usize, 1..20),
        ) {
            let plan = plan(if pipeline { Split::Layers } else { Split::Batch }, ranks, lengths.len(), passes, pinned);
            let batch: Vec<Span> = lengths.iter().enumerate().map(|(slot, &end)| Span::plain(slot, 0, 0..end)).collect();
            let mut meetings = vec![[0; 7]; batch.len()];
            for rank in 0..ranks {
                for spans in plan.share(rank, &batch) {
                    prop_assert!(!spans.is_empty());
                    spans.iter().for_each(|span| plan.layers(rank).for_each(|layer| meetings[span.slot][layer] += 1));
                }
            }
            prop_assert!(meetings.iter().all(|layers| layers == &[1; 7]));
        }
    }
}
