//! Where a file is, given the URI that an action has for it.

use std::borrow::Cow;

use lakelatch_core::{CodecError, CodecResult};
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};

use crate::codec::layout::LOG_FOLDER;
use crate::codec::quote;

/// Exactly what deltalake escapes. It spells a path anew when it removes the file, and readers
/// match a remove to its add by the text, so under any other spelling its deletes would do nothing.
const ESCAPED: &AsciiSet = &CONTROLS
    .add(b' ')
    .add(b'"')
    .add(b'#')
    .add(b'%')
    .add(b'*')
    .add(b'<')
    .add(b'>')
    .add(b'?')
    .add(b'[')
    .add(b'\\')
    .add(b']')
    .add(b'^')
    .add(b'`')
    .add(b'{')
    .add(b'|')
    .add(b'}');

/// The URI of a path below the table.
pub fn uri_of(path: &str) -> String {
    let uri = utf8_percent_encode(path, ESCAPED).to_string();
    if scheme_of(&uri).is_some() { uri.replacen(':', "%3A", 1) } else { uri }
}

fn scheme_of(uri: &str) -> Option<(&str, &str)> {
    uri.split_once(':').filter(|(scheme, _)| {
        scheme.starts_with(|it: char| it.is_ascii_alphabetic())
            && scheme.chars().all(|it| it.is_ascii_alphanumeric() || "+-.".contains(it))
    })
}

fn is_absolute(uri: &str) -> bool {
    uri.starts_with('/') || scheme_of(uri).is_some_and(|(_, rest)| rest.starts_with('/'))
}

/// An address with one spelling for each store: no scheme for a disk, and `s3:` for Hadoop's too.
pub(crate) fn plain_scheme(address: &str) -> Cow<'_, str> {
    match scheme_of(address) {
        Some(("file", rest)) if rest.starts_with('/') => {
            let path = rest.strip_prefix("//localhost").or(rest.strip_prefix("//"));
            path.filter(|path| path.starts_with('/')).unwrap_or(rest).into()
        }
        Some(("s3a" | "s3n", rest)) => format!("s3:{rest}").into(),
        _ => address.into(),
    }
}

/// The path without empty parts, `.` and `..`, unless it leaves the folder that it starts in.
fn normalize(path: &str) -> Option<Vec<&str>> {
    let mut parts = Vec::new();
    for part in path.split('/') {
        match part {
            "" | "." => {}
            ".." => drop(parts.pop()?),
            part => parts.push(part),
        }
    }
    Some(parts)
}

/// The path below the table that a relative URI names. It cannot name the table's own records.
pub fn path_of(uri: &str) -> CodecResult<String> {
    let refusal =
        |what: &str| CodecError::Unsupported(format!("a data file {what} ({})", quote(uri)));
    let outside = || refusal("outside the table's folder, as in a shallow clone");
    if is_absolute(uri) {
        return Err(outside());
    }
    let path = percent_decode_str(uri).decode_utf8().ok();
    let path = path.filter(|path| !path.contains(|it: char| it.is_control() || it == '\\'));
    let path = path.ok_or_else(|| {
        refusal("whose path has a backslash, a control character or bytes that are not UTF-8")
    })?;
    let parts = normalize(&path).ok_or_else(outside)?;
    if parts.is_empty() {
        return Err(CodecError::Corrupt(format!("{} is not the path of a data file", quote(uri))));
    }
    if parts.iter().any(|part| [LOG_FOLDER, "_lakelatch"].contains(part)) {
        return Err(refusal("among the table's own records"));
    }
    Ok(parts.join("/"))
}

/// A relative URI for an absolute one that lies below the table at `location`.
pub fn relative_uri(uri: &str, location: &str) -> Option<String> {
    let uri = is_absolute(uri).then(|| plain_scheme(uri))?;
    let (path, root) = (percent_decode_str(&uri).decode_utf8().ok()?, plain_scheme(location));
    if path.starts_with('/') != root.starts_with('/') {
        return None;
    }
    Some(uri_of(&normalize(&path)?.strip_prefix(&normalize(&root)?[..])?.join("/")))
}

/// Every path below the table that an address could stand for, if a link, a mount or a move has
/// given the table another location. It may or may not be escaped.
pub fn possible_paths(address: &str) -> Vec<String> {
    let spellings = [address.into(), percent_decode_str(address).decode_utf8_lossy()];
    let endings = |text: &Cow<'_, str>| {
        let parts = normalize(text).unwrap_or_else(|| text.split('/').collect());
        Vec::from_iter((0..parts.len()).map(|start| parts[start..].join("/")))
    };
    spellings.iter().flat_map(endings).collect()
}
