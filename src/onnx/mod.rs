//! Builds an ONNX graph from expressions, and writes it as a file.

mod file;
mod value;

pub use file::{Attribute, Dimension, Graph, Port};
pub use value::Value;
