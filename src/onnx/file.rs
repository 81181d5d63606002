//! The messages of onnx.proto. The numbers are those of its fields.

use std::cell::{Cell, RefCell};
use std::collections::{HashMap, HashSet};

use crate::protobuf::Message;

const IR_VERSION: u64 = 8;
const OPSET: u64 = 17;

/// A type of tensor, with its number in `TensorProto.DataType`.
pub trait Element: bytemuck::Pod {
    const TYPE: i64;
}

macro_rules! elements {
    ($($element:ty = $number:literal),*) => {$(
        impl Element for $element {
            const TYPE: i64 = $number;
        }
    )*};
}

elements!(f32 = 1, u8 = 2, u16 = 4, i32 = 6, i64 = 7, f64 = 11, u32 = 12);

#[derive(Clone, Copy)]
pub enum Attribute<'a> {
    Int(&'a str, i64),
    Ints(&'a str, &'a [i64]),
    Text(&'a str, &'a str),
}

#[derive(Clone, Copy)]
pub enum Dimension<'a> {
    Fixed(usize),
    Named(&'a str),
}

/// An input or an output of f32.
pub struct Port<'a> {
    pub name: &'a str,
    /// Of its value.
    pub number: usize,
    pub shape: Vec<Dimension<'a>>,
}

/// Values are known by numbers.
#[derive(Default)]
pub struct Graph {
    last: Cell<usize>,
    pub(super) names: RefCell<HashMap<usize, &'static str>>,
    nodes: RefCell<Vec<(usize, Vec<usize>, Message)>>,
    /// By their nameless `TensorProto`, so that equal ones are stored once.
    constants: RefCell<HashMap<Vec<u8>, usize>>,
}

impl Graph {
    pub(super) fn next(&self) -> usize {
        self.last.replace(self.last.get() + 1) + 1
    }

    pub(super) fn add_constant<T: Element>(&self, shape: &[usize], values: &[T]) -> usize {
        assert_eq!(shape.iter().product::<usize>(), values.len());
        let tensor = shape.iter().fold(Message::default(), |tensor, &size| tensor.integer(1, size as u64));
        let tensor = tensor.integer(2, T::TYPE as u64).bytes(9, bytemuck::cast_slice(values));
        *self.constants.borrow_mut().entry(tensor.0).or_insert_with(|| self.next())
    }

    pub(super) fn add_node(&self, operator: &str, inputs: Vec<usize>, attributes: &[Attribute]) -> usize {
        let node = Message::default().bytes(4, operator.as_bytes());
        let node = attributes.iter().fold(node, |node, attribute| node.bytes(5, &attribute.message().0));
        let output = self.next();
        self.nodes.borrow_mut().push((output, inputs, node));
        output
    }

    pub fn to_file(&self, inputs: &[Port], outputs: &[Port], metadata: &[(&str, String)]) -> Vec<u8> {
        let mut names: HashMap<usize, &str> = self.names.take();
        names.extend(inputs.iter().chain(outputs).map(|port| (port.number, port.name)));
        let name =
            |value: usize| names.get(&value).map_or_else(|| format!("v{value}").into_bytes(), |&name| name.into());
        let mut graph = Message::default().bytes(2, b"melwave");
        for (field, ports) in [(11, inputs), (12, outputs)] {
            graph = ports.iter().fold(graph, |graph, each| graph.bytes(field, &port(each).0));
        }
        // Runtimes warn of what no output depends on.
        let mut needed: HashSet<usize> = outputs.iter().map(|port| port.number).collect();
        let nodes = self.nodes.take();
        for (output, inputs, _) in nodes.iter().rev() {
            if needed.contains(output) {
                needed.extend(inputs);
            }
        }
        for (output, inputs, node) in nodes.into_iter().filter(|(output, ..)| needed.contains(output)) {
            let node = inputs.into_iter().fold(node, |node, input| node.bytes(1, &name(input)));
            graph = graph.bytes(1, &node.bytes(2, &name(output)).0);
        }
        let mut constants = Vec::from_iter(self.constants.take());
        constants.retain(|(_, value)| needed.contains(value));
        constants.sort_by_key(|(_, value)| *value);
        for (tensor, value) in constants {
            graph = graph.bytes(5, &Message(tensor).bytes(8, &name(value)).0);
        }
        let model = Message::default()
            .integer(1, IR_VERSION)
            .bytes(2, b"melwave")
            .bytes(3, env!("CARGO_PKG_VERSION").as_bytes())
            .bytes(7, &graph.0)
            .bytes(8, &Message::default().bytes(1, b"").integer(2, OPSET).0);
        let entry = |key: &str, value: &str| Message::default().bytes(1, key.as_bytes()).bytes(2, value.as_bytes());
        metadata.iter().fold(model, |model, (key, value)| model.bytes(14, &entry(key, value).0)).0
    }
}

impl Attribute<'_> {
    fn message(self) -> Message {
        let start = |name: &str, kind| Message::default().bytes(1, name.as_bytes()).integer(20, kind);
        match self {
            Self::Int(name, value) => start(name, 2).integer(3, value as u64),
            Self::Text(name, text) => start(name, 3).bytes(4, text.as_bytes()),
            Self::Ints(name, values) => values.iter().fold(start(name, 7), |all, &value| all.integer(8, value as u64)),
        }
    }
}

/// A `ValueInfoProto`.
fn port(Port { name, shape, .. }: &Port) -> Message {
    let dimension = |dimension: &Dimension| match dimension {
        Dimension::Fixed(size) => Message::default().integer(1, *size as u64),
        Dimension::Named(name) => Message::default().bytes(2, name.as_bytes()),
    };
    let shape = shape.iter().fold(Message::default(), |shape, each| shape.bytes(1, &dimension(each).0));
    let tensor = Message::default().integer(1, f32::TYPE as u64).bytes(2, &shape.0);
    Message::default().bytes(1, name.as_bytes()).bytes(2, &Message::default().bytes(1, &tensor.0).0)
}
