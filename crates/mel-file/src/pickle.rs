//! Describes what a Python pickle would build. Nothing is imported or called.

use std::collections::HashMap;

/// Bounds the memory that a hostile or mistaken file can ask for.
const MOST_OBJECTS: usize = 1 << 20;

/// Objects refer to each other by their index in [`Pickle::objects`].
#[derive(Debug)]
pub enum Object<'a> {
    Text(&'a [u8]),
    /// Booleans too. A negative one reads as very large.
    Number(usize),
    /// A module and a name in it.
    Global(&'a [u8], &'a [u8]),
    Sequence(Vec<usize>),
    /// Keys and values in turn.
    Dictionary(Vec<usize>),
    /// A function and its arguments.
    Call(usize, usize),
    /// What PyTorch keeps outside the pickle: a storage.
    Persistent(usize),
    Other,
}

pub struct Pickle<'a> {
    pub objects: Vec<Object<'a>>,
    pub root: usize,
}

fn line<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = bytes.iter().position(|&byte| byte == b'\n')?;
    bytes.split_off(..=length).map(|line| &line[..length])
}

fn little_endian(bytes: &[u8]) -> usize {
    bytes.iter().rev().fold(0, |number: usize, &byte| number.saturating_mul(256).saturating_add(byte.into()))
}

fn number(bytes: &mut &[u8], width: usize) -> Option<usize> {
    bytes.split_off(..width).map(little_endian)
}

/// Bytes that follow their count, which is `width` bytes wide.
fn counted<'a>(bytes: &mut &'a [u8], width: usize) -> Option<&'a [u8]> {
    let length = number(bytes, width)?;
    bytes.split_off(..length)
}

fn last(stack: &mut Vec<usize>, count: usize) -> Option<Vec<usize>> {
    Some(stack.split_off(stack.len().checked_sub(count)?))
}

impl<'a> Pickle<'a> {
    /// Consumes one pickle of protocol 2 to 5. The opcodes are those of Python's `pickletools`.
    pub fn read(bytes: &mut &'a [u8]) -> Option<Self> {
        let mut objects = Vec::new();
        let mut stack = Vec::new();
        let mut marks = Vec::new();
        let mut memo = HashMap::new();
        while objects.len() + stack.len() + marks.len() + memo.len() < MOST_OBJECTS {
            let opcode = *bytes.split_off_first()?;
            let mut marked = |stack: &mut Vec<usize>| {
                let count = stack.len().checked_sub(marks.pop()?)?;
                last(stack, count)
            };
            let object = match opcode {
                b'.' => return Some(Self { root: stack.pop()?, objects }),
                b'c' => Object::Global(line(bytes)?, line(bytes)?),
                0x93 => match (objects.get(stack.pop()?)?, objects.get(stack.pop()?)?) {
                    (&Object::Text(name), &Object::Text(module)) => Object::Global(module, name),
                    _ => return None,
                },
                b'U' | b'C' | 0x8c => Object::Text(counted(bytes, 1)?),
                b'X' | b'T' | b'B' => Object::Text(counted(bytes, 4)?),
                0x8d | 0x8e | 0x96 => Object::Text(counted(bytes, 8)?),
                b'K' => Object::Number(number(bytes, 1)?),
                b'M' => Object::Number(number(bytes, 2)?),
                b'J' => Object::Number(number(bytes, 4)?),
                0x8a => Object::Number(little_endian(counted(bytes, 1)?)),
                0x88 | 0x89 => Object::Number(usize::from(opcode == 0x88)),
                b'G' => number(bytes, 8).map(|_| Object::Other)?,
                b'N' => Object::Other,
                b')' | b']' | 0x8f => Object::Sequence(Vec::new()),
                b't' | 0x91 => Object::Sequence(marked(&mut stack)?),
                0x85..=0x87 => Object::Sequence(last(&mut stack, usize::from(opcode - 0x84))?),
                b'}' => Object::Dictionary(Vec::new()),
                b'Q' => Object::Persistent(stack.pop()?),
                b'R' | 0x81 => match (stack.pop()?, stack.pop()?) {
                    (_, function) if matches!(objects[function], Object::Global(b"collections", _)) => {
                        Object::Dictionary(Vec::new())
                    }
                    (arguments, function) => Object::Call(function, arguments),
                },
                b'a' | b's' | b'e' | b'u' | 0x90 => {
                    let more = match opcode {
                        b'a' => last(&mut stack, 1)?,
                        b's' => last(&mut stack, 2)?,
                        _ => marked(&mut stack)?,
                    };
                    if let Object::Sequence(items) | Object::Dictionary(items) = &mut objects[*stack.last()?] {
                        items.extend(more);
                    }
                    continue;
                }
                _ => {
                    match opcode {
                        b'(' => marks.push(stack.len()),
                        b'q' => _ = memo.insert(number(bytes, 1)?, *stack.last()?),
                        b'r' => _ = memo.insert(number(bytes, 4)?, *stack.last()?),
                        0x94 => _ = memo.insert(memo.len(), *stack.last()?),
                        b'h' => stack.push(*memo.get(&number(bytes, 1)?)?),
                        b'j' => stack.push(*memo.get(&number(bytes, 4)?)?),
                        // An object's state, the protocol and a frame's length.
                        b'b' => _ = stack.pop()?,
                        0x80 => _ = number(bytes, 1)?,
                        0x95 => _ = number(bytes, 8)?,
                        _ => return None,
                    }
                    continue;
                }
            };
            stack.push(objects.len());
            objects.push(object);
        }
        None
    }

    pub fn text(&self, index: usize) -> Option<&'a [u8]> {
        if let Object::Text(text) = self.objects[index] { Some(text) } else { None }
    }

    pub fn number(&self, index: usize) -> Option<usize> {
        if let Object::Number(number) = self.objects[index] { Some(number) } else { None }
    }

    /// Empty for what is no collection.
    pub fn items(&self, index: usize) -> &[usize] {
        if let Object::Sequence(items) | Object::Dictionary(items) = &self.objects[index] { items } else { &[] }
    }
}
