//! Avro's binary encoding, written in the order of the calls.

/// A growing buffer of Avro values.
#[derive(Debug, Default)]
pub struct Writer {
    pub(crate) buffer: Vec<u8>,
    /// Whether a count did not fit a long, which spoils the buffer.
    pub(crate) overflowed: bool,
}

impl Writer {
    /// Writes a boolean.
    pub fn boolean(&mut self, value: bool) {
        self.buffer.push(value.into());
    }

    /// Writes a fixed, or the little-endian bytes of a float or a double.
    pub fn fixed(&mut self, bytes: impl AsRef<[u8]>) {
        self.buffer.extend_from_slice(bytes.as_ref());
    }

    /// Writes an int or a long.
    pub fn number(&mut self, number: impl Into<i64>) {
        let number: i64 = number.into();
        let mut zigzag = (number << 1 ^ number >> 63).cast_unsigned();
        while zigzag >= 0x80 {
            self.buffer.push(zigzag as u8 | 0x80);
            zigzag >>= 7;
        }
        self.buffer.push(zigzag as u8);
    }

    /// Writes a long. If the count is too large for one, the file cannot be finished.
    pub fn count(&mut self, count: u64) {
        self.overflowed |= count.cast_signed() < 0;
        self.number(count.cast_signed());
    }

    /// Writes bytes or a string.
    pub fn bytes(&mut self, bytes: impl AsRef<[u8]>) {
        self.count(bytes.as_ref().len() as u64);
        self.buffer.extend_from_slice(bytes.as_ref());
    }

    /// Writes the union `["null", T]`.
    pub fn optional<T>(&mut self, value: Option<T>, write: impl FnOnce(&mut Self, T)) {
        self.number(value.is_some());
        if let Some(value) = value {
            write(self, value);
        }
    }

    /// Writes each item of an array with `write`.
    pub fn array<T>(&mut self, items: &[T], mut write: impl FnMut(&mut Self, &T)) {
        if !items.is_empty() {
            self.count(items.len() as u64);
            items.iter().for_each(|item| write(self, item));
        }
        self.count(0);
    }

    /// Writes an array of strings.
    pub fn strings(&mut self, strings: &[String]) {
        self.array(strings, |writer, string| writer.bytes(string));
    }
}
