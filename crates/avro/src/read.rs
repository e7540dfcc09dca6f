//! Avro's binary encoding, read by the file's own schema.

use lakelatch_core::{CodecError, CodecResult, corrupt, quote, unsupported};

use crate::{Member, Shape};

/// What the values of one file may take in memory. A byte of Avro can stand for hundreds of
/// bytes of struct, so a limit on the bytes alone would not do.
const MEMORY_MAX: usize = 1 << 30;
/// The charge for passing over a value, which bounds the time spent on values of no bytes.
const SKIP_COST: usize = 16;

/// A value that has no parts, in whichever type the file has it.
#[derive(Clone, Debug, PartialEq)]
pub enum Scalar {
    /// A boolean.
    Boolean(bool),
    /// An int, a long or an enum.
    Number(i64),
    /// A float.
    Float(f32),
    /// A double.
    Double(f64),
    /// Bytes, a string or a fixed.
    Bytes(Vec<u8>),
}

/// A position in Avro data. Each typed read takes the value's shape, and sees through unions.
#[derive(Debug)]
pub struct Reader<'a> {
    rest: &'a [u8],
    budget: usize,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, budget: MEMORY_MAX }
    }

    /// Reads all of another buffer with `read`, on this reader's budget.
    pub(crate) fn nested(
        &mut self,
        bytes: &[u8],
        read: impl FnOnce(&mut Reader<'_>) -> CodecResult<()>,
    ) -> CodecResult<()> {
        let mut nested = Reader { rest: bytes, budget: self.budget };
        read(&mut nested)?;
        self.budget = nested.budget;
        if !nested.is_empty() {
            return Err(corrupt!("an Avro block is longer than its records"));
        }
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    pub(crate) fn take(&mut self, length: usize) -> CodecResult<&'a [u8]> {
        self.rest.split_off(..length).ok_or_else(cut_short)
    }

    pub(crate) fn raw_long(&mut self) -> CodecResult<i64> {
        let mut zigzag = 0_u64;
        for shift in (0..64).step_by(7) {
            let byte = *self.rest.split_off_first().ok_or_else(cut_short)?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 && (shift < 63 || byte < 2) {
                return Ok((zigzag >> 1).cast_signed() ^ -(zigzag & 1).cast_signed());
            }
        }
        Err(corrupt!("an Avro number has more than 64 bits"))
    }

    pub(crate) fn raw_bytes(&mut self) -> CodecResult<&'a [u8]> {
        let length = usize::try_from(self.raw_long()?).map_err(|_| cut_short())?;
        self.take(length)
    }

    /// Calls `item` for each item of an array or a map.
    pub(crate) fn raw_items(
        &mut self,
        mut item: impl FnMut(&mut Self) -> CodecResult<()>,
    ) -> CodecResult<()> {
        loop {
            let count = self.raw_long()?;
            if count == 0 {
                return Ok(());
            }
            if count < 0 {
                // The block's size in bytes follows a negative count.
                self.raw_long()?;
            }
            self.repeat(count.unsigned_abs(), &mut item)?;
        }
    }

    /// Calls `item` `count` times. Nothing that a manifest repeats takes less than a byte.
    pub(crate) fn repeat(
        &mut self,
        count: u64,
        mut item: impl FnMut(&mut Self) -> CodecResult<()>,
    ) -> CodecResult<()> {
        if count > self.rest.len() as u64 {
            return Err(cut_short());
        }
        (0..count).try_for_each(|_| item(self))
    }

    /// Counts memory that the caller allocates against the limit for one file.
    pub fn charge(&mut self, bytes: usize) -> CodecResult<()> {
        self.budget = self.budget.checked_sub(bytes).ok_or_else(|| {
            unsupported!("a metadata file that takes over {} MiB of memory", MEMORY_MAX >> 20)
        })?;
        Ok(())
    }

    fn branch<'s>(&mut self, shape: &'s Shape) -> CodecResult<&'s Shape> {
        let Shape::Union(branches) = shape else { return Ok(shape) };
        let index = self.raw_long()?;
        let branch = usize::try_from(index).ok().and_then(|index| branches.get(index));
        branch.ok_or_else(|| corrupt!("an Avro union has no branch {index}"))
    }

    /// Reads a value with `read`, unless it is null.
    pub fn optional<T>(
        &mut self,
        shape: &Shape,
        read: impl FnOnce(&mut Self, &Shape) -> CodecResult<T>,
    ) -> CodecResult<Option<T>> {
        match self.branch(shape)? {
            Shape::Null => Ok(None),
            shape => read(self, shape).map(Some),
        }
    }

    /// Reads a boolean.
    pub fn boolean(&mut self, shape: &Shape) -> CodecResult<bool> {
        match self.scalar(shape)? {
            Some(Scalar::Boolean(value)) => Ok(value),
            _ => Err(corrupt!("not a boolean")),
        }
    }

    /// Reads a value of any type that has no parts, unless it is null.
    pub fn scalar(&mut self, shape: &Shape) -> CodecResult<Option<Scalar>> {
        self.charge(size_of::<Scalar>())?;
        Ok(Some(match self.branch(shape)? {
            Shape::Null => return Ok(None),
            Shape::Boolean => match self.chunk()? {
                [byte @ (0 | 1)] => Scalar::Boolean(byte == 1),
                [byte] => return Err(corrupt!("{byte} is not a boolean")),
            },
            Shape::Number => Scalar::Number(self.raw_long()?),
            Shape::Float => Scalar::Float(f32::from_le_bytes(self.chunk()?)),
            Shape::Double => Scalar::Double(f64::from_le_bytes(self.chunk()?)),
            Shape::Bytes => Scalar::Bytes(self.bytes(&Shape::Bytes)?),
            Shape::Fixed(size) => {
                let bytes = self.take(*size)?;
                self.charge(*size)?;
                Scalar::Bytes(bytes.to_vec())
            }
            _ => return Err(corrupt!("not a scalar")),
        }))
    }

    fn chunk<const N: usize>(&mut self) -> CodecResult<[u8; N]> {
        self.take(N)?.try_into().map_err(|_| cut_short())
    }

    /// Reads an int or a long.
    pub fn number<T: TryFrom<i64>>(&mut self, shape: &Shape) -> CodecResult<T> {
        let Shape::Number = self.branch(shape)? else { return Err(corrupt!("not a number")) };
        let number = self.raw_long()?;
        T::try_from(number).map_err(|_| corrupt!("{number} is out of range"))
    }

    /// Reads bytes or a string.
    pub fn bytes(&mut self, shape: &Shape) -> CodecResult<Vec<u8>> {
        let Shape::Bytes = self.branch(shape)? else { return Err(corrupt!("not text or bytes")) };
        let bytes = self.raw_bytes()?;
        self.charge(bytes.len() + SKIP_COST)?;
        Ok(bytes.to_vec())
    }

    /// Reads a string.
    pub fn string(&mut self, shape: &Shape) -> CodecResult<String> {
        String::from_utf8(self.bytes(shape)?).map_err(|_| corrupt!("not UTF-8"))
    }

    /// Reads each item of an array with `read`.
    pub fn array<T>(
        &mut self,
        shape: &Shape,
        mut read: impl FnMut(&mut Self, &Shape) -> CodecResult<T>,
    ) -> CodecResult<Vec<T>> {
        let Shape::Array(item) = self.branch(shape)? else { return Err(corrupt!("not an array")) };
        let mut items = Vec::new();
        self.raw_items(|reader| {
            reader.charge(size_of::<T>())?;
            read(reader, item).map(|item| items.push(item))
        })?;
        Ok(items)
    }

    /// Reads an array of strings.
    pub fn strings(&mut self, shape: &Shape) -> CodecResult<Vec<String>> {
        self.array(shape, Self::string)
    }

    /// Calls `field` with each field's name and shape; it must read or skip the value.
    pub fn record(
        &mut self,
        shape: &Shape,
        required: &[&str],
        mut field: impl FnMut(&mut Self, &str, &Shape) -> CodecResult<()>,
    ) -> CodecResult<()> {
        let Shape::Record(fields) = self.branch(shape)? else {
            return Err(corrupt!("not a record"));
        };
        // Every writer puts the required fields first and in order, which spares the search.
        for (index, wanted) in required.iter().enumerate() {
            let is_wanted = |member: &Member| member.name == *wanted;
            if !fields.get(index).is_some_and(is_wanted) && !fields.iter().any(is_wanted) {
                return Err(corrupt!("the field {wanted} is missing"));
            }
        }
        fields.iter().try_for_each(|Member { name, shape, .. }| {
            self.charge(1)?;
            field(self, name, shape).map_err(|error| error.within(quote(name)))
        })
    }

    /// Like [`record`](Self::record), but fields are known by their `field-id`. Those that have
    /// none are skipped.
    pub fn record_by_ids(
        &mut self,
        shape: &Shape,
        required: &[i32],
        mut field: impl FnMut(&mut Self, i32, &Shape) -> CodecResult<()>,
    ) -> CodecResult<()> {
        let Shape::Record(fields) = self.branch(shape)? else {
            return Err(corrupt!("not a record"));
        };
        if let Some(id) = required.iter().find(|id| fields.iter().all(|it| it.id != Some(**id))) {
            return Err(corrupt!("the field with the id {id} is missing"));
        }
        fields.iter().try_for_each(|Member { name, id, shape }| {
            self.charge(1)?;
            let read = match id {
                Some(id) => field(self, *id, shape),
                None => self.skip(shape),
            };
            read.map_err(|error| error.within(quote(name)))
        })
    }

    /// Passes over a value.
    pub fn skip(&mut self, shape: &Shape) -> CodecResult<()> {
        self.charge(SKIP_COST)?;
        match shape {
            Shape::Null => Ok(()),
            Shape::Number => self.raw_long().map(drop),
            Shape::Bytes => self.raw_bytes().map(drop),
            Shape::Boolean => self.take(1).map(drop),
            Shape::Float => self.take(4).map(drop),
            Shape::Double => self.take(8).map(drop),
            Shape::Fixed(size) => self.take(*size).map(drop),
            Shape::Array(item) => self.raw_items(|reader| reader.skip(item)),
            Shape::Map(value) => {
                self.raw_items(|reader| reader.raw_bytes().and_then(|_| reader.skip(value)))
            }
            Shape::Union(_) => self.branch(shape).and_then(|branch| self.skip(branch)),
            Shape::Record(fields) => fields.iter().try_for_each(|field| self.skip(&field.shape)),
        }
    }
}

fn cut_short() -> CodecError {
    corrupt!("the Avro data is cut short")
}
