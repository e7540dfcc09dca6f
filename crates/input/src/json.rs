//! JSON values, taken apart one level at a time, so that numbers keep every digit.

use std::borrow::Cow;

use jiter::{Jiter, JiterError, JiterErrorType, Peek};

use crate::error::{InputError, Result, quote};

/// Names with the text of their values: in their order and with repeats, which a map would hide.
pub(crate) type Members<'a> = Vec<(Cow<'a, str>, &'a str)>;

/// One level of a JSON value.
pub(crate) enum Json<'a> {
    Null,
    /// A number or a boolean, as it is written.
    Literal(&'a str),
    String(Cow<'a, str>),
    Array(Vec<&'a str>),
    Object(Members<'a>),
}

impl<'a> Json<'a> {
    /// `text` is one whole value, as the functions here give it.
    #[inline(always)]
    pub(crate) fn of(text: &'a str) -> Result<Self> {
        Ok(match text.as_bytes().first() {
            Some(b'n') => Self::Null,
            Some(b'"') => Self::String(string(text)?),
            Some(b'[') => Self::Array(items(text)?),
            Some(b'{') => Self::Object(members(text)?),
            _ => Self::Literal(text),
        })
    }
}

/// The one value that `text` holds.
pub(crate) fn value(text: &str) -> Result<&str> {
    parse(text, |parser| {
        let first = parser.peek()?;
        skip(parser, first, text)
    })
}

pub(crate) fn members(object: &str) -> Result<Members<'_>> {
    parse(object, |parser| {
        // Where a name lies, with its quotes.
        let place = |name: &[u8]| {
            let start = name.as_ptr().addr() - object.as_ptr().addr();
            start - 1..start + name.len() + 1
        };
        let (mut members, mut next) =
            (Vec::with_capacity(16), parser.next_object_bytes()?.map(place));
        while let Some(name) = next {
            let first = parser.peek()?;
            let moved = |error: JiterError| JiterError { index: name.start, ..error };
            members.push((
                unescape(&object[name.clone()]).map_err(moved)?,
                skip(parser, first, object)?,
            ));
            next = parser.next_key_bytes()?.map(place);
        }
        Ok(members)
    })
}

fn items(array: &str) -> Result<Vec<&str>> {
    parse(array, |parser| {
        let (mut items, mut next) = (Vec::new(), parser.next_array()?);
        while let Some(first) = next {
            items.push(skip(parser, first, array)?);
            next = parser.array_step()?;
        }
        Ok(items)
    })
}

#[inline(always)]
fn string(quoted: &str) -> Result<Cow<'_, str>> {
    unescape(quoted).map_err(|error| invalid(quoted, &error))
}

#[inline(always)]
fn unescape(quoted: &str) -> Result<Cow<'_, str>, JiterError> {
    // Most strings are too short for a search that stops early to pay.
    Ok(match quoted.bytes().fold(false, |found, byte| found | (byte == b'\\')) {
        true => Jiter::new(quoted.as_bytes()).next_str()?.to_owned().into(),
        false => quoted[1..quoted.len() - 1].into(),
    })
}

/// Checks the value that begins with `first`, and returns that part of `text`.
#[inline(always)]
fn skip<'a>(parser: &mut Jiter<'_>, first: Peek, text: &'a str) -> Result<&'a str, JiterError> {
    let start = parser.current_index();
    match first {
        Peek::String => drop(parser.known_bytes()?),
        _ if first.is_num() => drop(parser.known_number_bytes(first)?),
        _ => parser.known_skip(first)?,
    }
    Ok(&text[start..parser.current_index()])
}

/// Reads all of `text`.
#[inline(always)]
fn parse<T>(text: &str, read: impl FnOnce(&mut Jiter<'_>) -> Result<T, JiterError>) -> Result<T> {
    let mut parser = Jiter::new(text.as_bytes());
    let read = read(&mut parser).and_then(|value| parser.finish().map(|()| value));
    read.map_err(|error| invalid(text, &error))
}

#[cold]
fn invalid(text: &str, error: &JiterError) -> InputError {
    if let JiterErrorType::WrongType { .. } = error.error_type
        && error.index <= text.len() - text.trim_ascii_start().len()
    {
        return InputError::new(format!(
            "a row must be a JSON object, which {} is not",
            quote(text)
        ));
    }
    let (before, _) = text.split_at(text.floor_char_boundary(error.index));
    let line = before.rfind('\n').map_or(0, |end| end + 1);
    let near = &text[line.max(text.floor_char_boundary(error.index.saturating_sub(30)))..];
    let near = quote(near.lines().next().unwrap_or_default());
    InputError::new(format!("not valid JSON near {near}: {}", error.error_type))
}
