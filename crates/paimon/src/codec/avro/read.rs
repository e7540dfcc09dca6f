//! Avro's binary encoding, read by the file's own schema.

use lakelatch_core::{CodecError, CodecResult, corrupt, quote, unsupported};

use super::Shape;

/// What the values of one file may take in memory. A byte of Avro can stand for hundreds of
/// bytes of struct, so a limit on the bytes alone would not do.
const MEMORY_MAX: usize = 1 << 30;
/// The charge for passing over a value, which bounds the time spent on values of no bytes.
const SKIP_COST: usize = 16;

/// A position in Avro data. Each typed read takes the value's shape, and sees through unions.
pub(crate) struct Reader<'a> {
    rest: &'a [u8],
    budget: usize,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, budget: MEMORY_MAX }
    }

    /// Reads all of another buffer with `read`, on this reader's budget.
    pub(super) fn nested(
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

    pub(super) fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    pub(super) fn take(&mut self, length: usize) -> CodecResult<&'a [u8]> {
        self.rest.split_off(..length).ok_or_else(cut_short)
    }

    pub(super) fn raw_long(&mut self) -> CodecResult<i64> {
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

    pub(super) fn raw_bytes(&mut self) -> CodecResult<&'a [u8]> {
        let length = usize::try_from(self.raw_long()?).map_err(|_| cut_short())?;
        self.take(length)
    }

    /// Calls `item` for each item of an array or a map.
    pub(super) fn raw_items(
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

    /// Calls `item` `count` times. Nothing that Paimon repeats takes less than a byte.
    pub(super) fn repeat(
        &mut self,
        count: u64,
        mut item: impl FnMut(&mut Self) -> CodecResult<()>,
    ) -> CodecResult<()> {
        if count > self.rest.len() as u64 {
            return Err(cut_short());
        }
        (0..count).try_for_each(|_| item(self))
    }

    pub(super) fn charge(&mut self, bytes: usize) -> CodecResult<()> {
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

    pub(crate) fn optional<T>(
        &mut self,
        shape: &Shape,
        read: impl FnOnce(&mut Self, &Shape) -> CodecResult<T>,
    ) -> CodecResult<Option<T>> {
        match self.branch(shape)? {
            Shape::Null => Ok(None),
            shape => read(self, shape).map(Some),
        }
    }

    pub(crate) fn number<T: TryFrom<i64>>(&mut self, shape: &Shape) -> CodecResult<T> {
        let Shape::Number = self.branch(shape)? else { return Err(corrupt!("not a number")) };
        let number = self.raw_long()?;
        T::try_from(number).map_err(|_| corrupt!("{number} is out of range"))
    }

    pub(crate) fn bytes(&mut self, shape: &Shape) -> CodecResult<Vec<u8>> {
        let Shape::Bytes = self.branch(shape)? else { return Err(corrupt!("not text or bytes")) };
        let bytes = self.raw_bytes()?;
        self.charge(bytes.len() + SKIP_COST)?;
        Ok(bytes.to_vec())
    }

    pub(crate) fn string(&mut self, shape: &Shape) -> CodecResult<String> {
        String::from_utf8(self.bytes(shape)?).map_err(|_| corrupt!("not UTF-8"))
    }

    pub(crate) fn array<T>(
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

    pub(crate) fn strings(&mut self, shape: &Shape) -> CodecResult<Vec<String>> {
        self.array(shape, Self::string)
    }

    /// Calls `field` with each field's name and shape; it must read or skip the value.
    pub(crate) fn record(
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
            let is_wanted = |(name, _): &(String, Shape)| name == wanted;
            if !fields.get(index).is_some_and(is_wanted) && !fields.iter().any(is_wanted) {
                return Err(corrupt!("the field {wanted} is missing"));
            }
        }
        fields.iter().try_for_each(|(name, shape)| {
            self.charge(1)?;
            field(self, name, shape).map_err(|error| error.within(quote(name)))
        })
    }

    pub(crate) fn skip(&mut self, shape: &Shape) -> CodecResult<()> {
        self.charge(SKIP_COST)?;
        match shape {
            Shape::Null => Ok(()),
            Shape::Number => self.raw_long().map(drop),
            Shape::Bytes => self.raw_bytes().map(drop),
            Shape::Fixed(size) => self.take(*size).map(drop),
            Shape::Array(item) => self.raw_items(|reader| reader.skip(item)),
            Shape::Map(value) => {
                self.raw_items(|reader| reader.raw_bytes().and_then(|_| reader.skip(value)))
            }
            Shape::Union(_) => self.branch(shape).and_then(|branch| self.skip(branch)),
            Shape::Record(fields) => fields.iter().try_for_each(|(_, field)| self.skip(field)),
        }
    }
}

fn cut_short() -> CodecError {
    corrupt!("the Avro data is cut short")
}
