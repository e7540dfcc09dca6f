//! An Avro schema, reduced to what decoding needs.

use std::collections::HashMap;

use lakelatch_core::{CodecResult, corrupt, quote};
use serde_json::Value;

use crate::codec::from_json;

/// Paimon's largest schema is 3 KB of text, under 100 nodes and 10 levels.
const TEXT_BYTES_MAX: usize = 1 << 20;
const NODES_MAX: usize = 2048;
const DEPTH_MAX: usize = 32;
const NAME_BYTES_MAX: usize = 256;

/// How a value is laid out.
#[derive(Debug)]
pub(crate) enum Shape {
    Null,
    /// An int, a long or an enum.
    Number,
    /// Bytes or a string.
    Bytes,
    /// A boolean, a float, a double or a fixed, of so many bytes.
    Fixed(usize),
    Array(Box<Shape>),
    Map(Box<Shape>),
    Union(Vec<Shape>),
    Record(Vec<(String, Shape)>),
}

impl Shape {
    pub(crate) fn parse(text: &[u8]) -> CodecResult<Self> {
        if text.len() > TEXT_BYTES_MAX {
            return Err(corrupt!("the Avro schema is over {TEXT_BYTES_MAX} bytes long"));
        }
        let json: Value = from_json(text, "Avro schema")?;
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
            ("boolean", _) => Shape::Fixed(1),
            ("float", _) => Shape::Fixed(4),
            ("double", _) => Shape::Fixed(8),
            ("fixed", true) => {
                let size = json["size"].as_u64().and_then(|size| size.try_into().ok());
                Shape::Fixed(size.ok_or_else(malformed)?)
            }
            ("array", true) => Shape::Array(Box::new(self.shape(&json["items"], depth)?)),
            ("map", true) => Shape::Map(Box::new(self.shape(&json["values"], depth)?)),
            ("record", true) => {
                let fields = json["fields"].as_array().ok_or_else(malformed)?.iter().map(|field| {
                    let name = field["name"].as_str().filter(|name| name.len() <= NAME_BYTES_MAX);
                    Ok((name.ok_or_else(malformed)?.to_owned(), self.shape(&field["type"], depth)?))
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
