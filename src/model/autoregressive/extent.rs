//! The sizes that a group's memory grows with, for each form's `Network::bytes`.

/// Of one micro-batch.
#[derive(Clone, Copy)]
pub struct Extent {
    pub rows: usize,
    pub edges: usize,
    /// Micro-batches whose activations are held at once.
    pub lanes: usize,
    pub training: bool,
}

impl Extent {
    pub fn new(items: usize, frames: usize, hop: usize, lanes: usize) -> Self {
        Self { rows: items * frames * hop, edges: items * (frames + 1), lanes: lanes.max(1), training: lanes > 0 }
    }

    pub fn if_training(self, count: usize) -> usize {
        if self.training { count } else { 0 }
    }

    /// The bytes of the caller's buffers: the rows' losses, and `values` and their gradient for each neighbouring group.
    pub fn boundary_bytes(self, values: usize, is_first: bool, is_last: bool) -> usize {
        let neighbours = usize::from(!is_first) + usize::from(!is_last);
        size_of::<f32>() * (self.lanes * self.rows + neighbours * (self.lanes + 1) * values)
    }

    /// The same on a CPU, where a copy of each is also in transit between the two groups that share it.
    pub fn host_boundary_bytes(self, values: usize, is_first: bool, is_last: bool) -> usize {
        self.boundary_bytes(values + values / 2, is_first, is_last)
    }
}
