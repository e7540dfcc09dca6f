//! An Avro schema, reduced to what decoding needs.

use std::collections::HashMap;

use lakelatch_core::{CodecError, CodecResult, corrupt, quote};
use serde_json::Value;

/// A manifest's schema is about 4 KB of text, with 100 nodes and 10 levels.
const TEXT_BYTES_MAX: usize = 1 << 20;
const NODES_MAX: usize = 2048;
const DEPTH_MAX: usize = 32;
const NAME_BYTES_MAX: usize = 256;

/// How a value is laid out.
#[derive(Debug)]
pub enum Shape {
    /// No bytes.
    Null,
    /// A byte that is 0 or 1.
    Boolean,
    /// An int, a long or an enum.
    Number,
    /// Bytes or a string.
    Bytes,
    /// Four bytes.
    Float,
    /// Eight bytes.
    Double,
    /// So many bytes.
    Fixed(usize),
    /// Any number of items.
    Array(Box<Shape>),
    /// Any number of values, each after a string.
    Map(Box<Shape>),
    /// The number of a branch, and a value of that.
    Union(Vec<Shape>),
    /// One value of each field.
    Record(Vec<Member>),
}

/// A field of a record.
#[derive(Debug)]
pub struct Member {
    pub(crate) name: String,
    /// Its `field-id`, if it has one.
    pub(crate) id: Option<i32>,
    pub(crate) shape: Shape,
}

impl Shape {
    pub(crate) fn parse(text: &[u8]) -> CodecResult<Self> {
        if text.len() > TEXT_BYTES_MAX {
            return Err(corrupt!("the Avro schema is over {TEXT_BYTES_MAX} bytes long"));
        }
        let json: Value = serde_json::from_slice(text)
            .map_err(|cause| CodecError::of_json("Avro schema", &cause))?;
        Parser { named: HashMap::new(), nodes: 0 }.shape(&json, 0)
    }
}

struct Parser<'a> {
    /// Definitions by their name without its namespace. A reference is expanded anew, so the
    /// limits also stop types that are recursive or grow exponentially.
    named: HashMap<&'a str, &'a Value>,
    nodes: usize,
}

impl<'a> Parser<'a> {
    fn shape(&mut self, json: &'a Value, depth: usize) -> CodecResult<Shape> {
        self.nodes += 1;
        if self.nodes > NODES_MAX || depth > DEPTH_MAX {
            return Err(corrupt!(
                "the Avro schema has over {NODES_MAX} types or {DEPTH_MAX} levels"
            ));
        }
        let depth = depth + 1;
        let malformed = || corrupt!("the Avro schema is malformed");
        if let Some(branches) = json.as_array() {
            let branches = branches.iter().map(|branch| self.shape(branch, depth));
            return branches.collect::<CodecResult<_>>().map(Shape::Union);
        }
        let Some(kind) = json.as_str().or(json["type"].as_str()) else {
            return self.shape(json.get("type").ok_or_else(malformed)?, depth);
        };
        if let ("record" | "enum" | "fixed", Some(name)) = (kind, json["name"].as_str()) {
            self.named.insert(simple_name(name), json);
        }
        Ok(match (kind, json.is_object()) {
            ("null", _) => Shape::Null,
            ("int" | "long", _) | ("enum", true) => Shape::Number,
            ("bytes" | "string", _) => Shape::Bytes,
            ("boolean", _) => Shape::Boolean,
            ("float", _) => Shape::Float,
            ("double", _) => Shape::Double,
            ("fixed", true) => {
                let size = json["size"].as_u64().and_then(|size| size.try_into().ok());
                Shape::Fixed(size.ok_or_else(malformed)?)
            }
            ("array", true) => Shape::Array(Box::new(self.shape(&json["items"], depth)?)),
            ("map", true) => Shape::Map(Box::new(self.shape(&json["values"], depth)?)),
            ("record", true) => {
                let fields = json["fields"].as_array().ok_or_else(malformed)?.iter().map(|field| {
                    let name = field["name"].as_str().filter(|name| name.len() <= NAME_BYTES_MAX);
                    Ok(Member {
                        name: name.ok_or_else(malformed)?.to_owned(),
                        id: field["field-id"].as_i64().and_then(|id| id.try_into().ok()),
                        shape: self.shape(&field["type"], depth)?,
                    })
                });
                Shape::Record(fields.collect::<CodecResult<_>>()?)
            }
            (name, _) => match self.named.get(simple_name(name)) {
                Some(definition) => self.shape(definition, depth)?,
                None => return Err(corrupt!("the Avro schema lacks the type {}", quote(name))),
            },
        })
    }
}

fn simple_name(name: &str) -> &str {
    name.rsplit_once('.').map_or(name, |(_, simple)| simple)
}
