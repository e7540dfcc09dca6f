//! Seeded schemas and rows of every type, rich in extreme values.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, BinaryArray, BooleanArray, Decimal128Array, Float32Array, Float64Array, Int64Array,
    ListArray, MapArray, RecordBatch, StringArray, StructArray,
};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::cast;
use arrow::datatypes::DataType as Arrow;
use lakelatch_core::Schema;
use lakelatch_core::types::{DataType, Field, TypeKind};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};

use crate::convert::{masked, relabel, tick_nanos};

pub(super) struct Random(StdRng);

impl Random {
    pub(super) fn new(seed: u64) -> Self {
        Self(StdRng::seed_from_u64(seed))
    }

    pub(super) fn below(&mut self, limit: usize) -> usize {
        self.0.random_range(0..limit)
    }

    pub(super) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    pub(super) fn fields(&mut self, depth: usize) -> Vec<Field> {
        let count = 1 + self.below(2 + 2 * depth);
        (0..count).map(|index| Field::new(0, format!("f{index}"), self.data_type(depth))).collect()
    }

    fn data_type(&mut self, depth: usize) -> DataType {
        let (length, precision) = (self.0.random_range(1..30), self.0.random_range(1..=38));
        let kind = match self.below(if depth == 0 { 19 } else { 25 }) {
            0 => TypeKind::Boolean,
            1 => TypeKind::TinyInt,
            2 => TypeKind::SmallInt,
            3 => TypeKind::Int,
            4 => TypeKind::BigInt,
            5 => TypeKind::Float,
            6 => TypeKind::Double,
            7 | 8 => TypeKind::Decimal { precision, scale: self.0.random_range(0..=precision) },
            9 => TypeKind::String,
            10 => TypeKind::Char(length),
            11 => TypeKind::VarChar(length),
            12 => TypeKind::Bytes,
            13 => TypeKind::Binary(length),
            14 => TypeKind::VarBinary(length),
            15 => TypeKind::Date,
            16 => TypeKind::Time(precision % 10),
            17 | 18 => TypeKind::Timestamp { precision: precision % 10, zoned: self.0.random() },
            19 | 20 => TypeKind::Array(self.data_type(depth - 1).into()),
            21 | 22 => TypeKind::Map(self.data_type(0).into(), self.data_type(depth - 1).into()),
            _ => TypeKind::Row(self.fields(depth - 1)),
        };
        DataType { kind, nullable: self.below(4) > 0 }
    }

    pub(super) fn batch(&mut self, schema: &Schema, rows: usize) -> RecordBatch {
        let columns = schema.fields().iter().map(|field| self.array(&field.data_type, rows));
        RecordBatch::try_new(schema.to_arrow(), columns.collect()).unwrap()
    }

    fn array(&mut self, data_type: &DataType, length: usize) -> ArrayRef {
        let share =
            if data_type.nullable { self.pick(&[0.0, 0.1, 0.1, 0.3, 0.6, 1.0]) } else { 0.0 };
        let nulls: NullBuffer = (0..length).map(|_| !self.0.random_bool(share)).collect();
        // Null lists get elements too: Arrow allows that, and they must be ignored.
        let offsets = OffsetBuffer::<i32>::from_lengths((0..length).map(|_| self.below(4)));
        let count = offsets[length] as usize;
        let array: ArrayRef = match (&data_type.kind, data_type.to_arrow()) {
            (TypeKind::Array(element), Arrow::List(field)) => {
                Arc::new(ListArray::new(field, offsets, self.array(element, count), None))
            }
            (TypeKind::Map(key, value), Arrow::Map(field, _)) => {
                let Arrow::Struct(pair) = field.data_type().clone() else { panic!("no pair") };
                let keys = self.array(&DataType::not_null(key.kind.clone()), count);
                let files = StructArray::new(pair, vec![keys, self.array(value, count)], None);
                Arc::new(MapArray::new(field, offsets, files, None, false))
            }
            (TypeKind::Row(fields), Arrow::Struct(targets)) => {
                let children = fields.iter().map(|field| self.array(&field.data_type, length));
                Arc::new(StructArray::new(targets, children.collect(), None))
            }
            (kind, arrow) => self.scalars(kind, &arrow, length),
        };
        masked(&array, Some(&nulls)).unwrap()
    }

    fn scalars(&mut self, kind: &TypeKind, arrow: &Arrow, length: usize) -> ArrayRef {
        let rows = 0..length;
        let limit = match *kind {
            TypeKind::Char(n)
            | TypeKind::VarChar(n)
            | TypeKind::Binary(n)
            | TypeKind::VarBinary(n) => n,
            _ => 80,
        } as usize;
        match arrow {
            Arrow::Boolean => {
                Arc::new(BooleanArray::from_iter(rows.map(|_| self.0.random::<bool>())))
            }
            Arrow::Float32 => Arc::new(Float32Array::from_iter_values(
                self.floats(length).map(|value| value as f32),
            )),
            Arrow::Float64 => Arc::new(Float64Array::from_iter_values(self.floats(length))),
            Arrow::Decimal128(precision, _) => {
                let max = 10_i128.pow((*precision).into()) - 1;
                let values =
                    Decimal128Array::from_iter_values(rows.map(|_| self.integer(-max, max)));
                Arc::new(values.with_data_type(arrow.clone()))
            }
            Arrow::Utf8 => {
                let all = ['a', 'z', '\0', '\x7f', 'é', '\u{d7ff}', '\u{ffff}', '🦀', char::MAX];
                let letters = &all[self.below(all.len())..];
                let text =
                    |_| String::from_iter((0..self.below(limit + 1)).map(|_| self.pick(letters)));
                Arc::new(StringArray::from_iter_values(rows.map(text)))
            }
            Arrow::Binary => {
                let bytes = |_| {
                    Vec::from_iter(
                        (0..self.below(limit + 1)).map(|_| self.pick(&[0, 127, 128, 255])),
                    )
                };
                Arc::new(BinaryArray::from_iter_values(rows.map(bytes)))
            }
            _ => self.whole_numbers(kind, arrow, length),
        }
    }

    fn whole_numbers(&mut self, kind: &TypeKind, arrow: &Arrow, length: usize) -> ArrayRef {
        let width = arrow.primitive_width().unwrap();
        let max = (1 << (8 * width - 1)) - 1;
        let (min, max) =
            if let TypeKind::Time(_) = kind { (0, 86_399_999) } else { (-max - 1, max) };
        let step = match *kind {
            TypeKind::Time(precision) | TypeKind::Timestamp { precision, .. } => {
                (10_i64.pow(9 - u32::from(precision)) / tick_nanos(arrow).unwrap()).max(1)
            }
            _ => 1,
        };
        let values = (0..length).map(|_| self.integer(min, max) as i64 / step * step);
        let plain = [Arrow::Int8, Arrow::Int16, Arrow::Int32, Arrow::Int64];
        let values = cast(&Int64Array::from_iter_values(values), &plain[width.ilog2() as usize]);
        relabel(&values.unwrap(), arrow).unwrap()
    }

    fn integer(&mut self, min: i128, max: i128) -> i128 {
        let any = self.0.random_range(min..=max);
        self.pick(&[min, max, 0, any, any, any, any >> 20, any >> 40])
    }

    fn floats(&mut self, length: usize) -> impl Iterator<Item = f64> {
        let all = [f64::NAN, -f64::NAN, f64::INFINITY, f64::MIN, 0.1, -7.0, 1e-310, 0.0, -0.0];
        let (one, other) = (self.below(all.len()), self.below(all.len()));
        (0..length).map(move |_| self.pick(&all[one.min(other)..=one.max(other)]))
    }
}
