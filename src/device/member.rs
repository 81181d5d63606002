//! How a user names a device, and a device that has been named and not yet opened.

use anyhow::Result;

use super::Device;
use super::machine::{Card, Machine, ThisMachine};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum DeviceId {
    /// `cpu` is `cpu:0`. The number only tells replicas apart.
    Cpu(usize),
    Gpu(usize),
    /// The start of a UUID, without its `GPU-` or `MIG-`.
    Uuid(String),
    All,
}

pub const ID_FORMS: &str =
    "an id is a GPU's number (3 or cuda:3), the start of its UUID (GPU-… or MIG-…), all, cpu or cpu:N";

impl DeviceId {
    pub fn parse(text: &str) -> Option<Self> {
        let text = text.trim().to_ascii_lowercase();
        let number = |digits: &str| digits.parse::<u16>().ok().map(usize::from);
        match (text.as_str(), text.split_once(':')) {
            ("all", _) => Some(Self::All),
            ("cpu", _) => Some(Self::Cpu(0)),
            ("cuda", _) => Some(Self::Gpu(0)),
            (_, Some(("cpu", digits))) => number(digits).map(Self::Cpu),
            (_, Some(("cuda", digits))) => number(digits).map(Self::Gpu),
            _ => match text.strip_prefix("gpu-").or(text.strip_prefix("mig-")) {
                Some(start) if !start.is_empty() => Some(Self::Uuid(start.into())),
                _ => number(&text).map(Self::Gpu),
            },
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum Hardware {
    Cpu { replica: usize, threads: usize },
    Gpu(Card),
}

/// One entry of `--device-ids`.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    /// As the user wrote it.
    pub id: String,
    pub hardware: Hardware,
}

impl Member {
    pub(super) fn numbered(card: &Card) -> Self {
        Self { id: card.number.to_string(), hardware: Hardware::Gpu(card.clone()) }
    }

    pub fn card(&self) -> Option<&Card> {
        match &self.hardware {
            Hardware::Cpu { .. } => None,
            Hardware::Gpu(card) => Some(card),
        }
    }

    pub fn open(&self) -> Result<Device> {
        self.open_on(&ThisMachine)
    }

    pub(super) fn open_on(&self, machine: &dyn Machine) -> Result<Device> {
        match &self.hardware {
            Hardware::Cpu { threads, .. } => Device::cpu(*threads),
            Hardware::Gpu(card) => machine.open(card),
        }
    }

    pub(super) fn is_named(&self, id: &DeviceId) -> bool {
        match (&self.hardware, id) {
            (Hardware::Cpu { replica, .. }, DeviceId::Cpu(number)) => replica == number,
            (Hardware::Gpu(card), DeviceId::Gpu(number)) => card.number == *number,
            (Hardware::Gpu(card), DeviceId::Uuid(start)) => card.uuid["GPU-".len()..].starts_with(start),
            _ => false,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_is_read() {
        let forms = [
            ("3", DeviceId::Gpu(3)),
            (" CUDA:3 ", DeviceId::Gpu(3)),
            ("cpu", DeviceId::Cpu(0)),
            ("cpu:2", DeviceId::Cpu(2)),
            ("all", DeviceId::All),
            ("GPU-8F6a", DeviceId::Uuid("8f6a".into())),
            ("MIG-d9", DeviceId::Uuid("d9".into())),
        ];
        for (text, id) in forms {
            assert_eq!(DeviceId::parse(text), Some(id));
        }
        for text in ["", "-1", "gpu", "GPU-", "cpu:", "cuda:x", "1.5", "99999999999999999999", "mps"] {
            assert_eq!(DeviceId::parse(text), None, "{text}");
        }
    }
}
