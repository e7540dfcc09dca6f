//! Pointing out misspelled options.

use std::collections::BTreeMap;

use crate::types::{Field, position};
use crate::{CodecResult, WRITER_OPTIONS, invalid, quote};

/// The name among `known` that `given` is most likely a misspelling of. Letter case and separators
/// count for nothing. Beyond them one slip is allowed, or two in a long name.
pub fn nearest<T: AsRef<str>>(given: &str, known: impl IntoIterator<Item = T>) -> Option<T> {
    let letters = |name: &str| name.to_lowercase().replace(|it: char| !it.is_alphanumeric(), "");
    let own = letters(given);
    let near = known.into_iter().filter_map(|name| {
        let other = letters(name.as_ref());
        let slips_max = match other.len() {
            // Words such as `path` and `type` are near too many others.
            ..=5 => return None,
            6..=11 => 1,
            _ => 2,
        };
        let slips = (own.len().abs_diff(other.len()) <= slips_max)
            .then(|| strsim::osa_distance(&own, &other))?;
        (slips <= slips_max).then(|| ((slips, strsim::osa_distance(given, name.as_ref())), name))
    });
    near.min_by_key(|(distance, _)| *distance).map(|(_, name)| name)
}

/// `; did you mean "name"?`, if `key` is near one of `known` or a column's `stats-mode`.
pub fn suggestion(fields: &[Field], key: &str, known: &[&str]) -> String {
    let of_columns = fields.iter().map(|field| format!("fields.{}.stats-mode", field.name));
    let nearest = nearest(key, known.iter().map(ToString::to_string).chain(of_columns));
    nearest.map(|name| format!("; did you mean {}?", quote(&name))).unwrap_or_default()
}

/// The column that an option `fields.<column>.stats-mode` names.
pub fn stats_column(key: &str) -> Option<&str> {
    key.strip_prefix("fields.")?.strip_suffix(".stats-mode")
}

/// Refuses the option `key` unless the table has the `column` that it is about.
pub fn check_column(fields: &[Field], key: &str, column: &str) -> CodecResult<()> {
    position(fields, &format!("option {} has no effect: its", quote(key)), column).map(drop)
}

/// Refuses any option `given` to a handle that would do nothing, as a misspelled one would.
///
/// Beside the writers' options, the format has its `own`. One that repeats what the table has
/// `stored` is let through.
pub fn check_handle_options<'a>(
    fields: &[Field],
    stored: &BTreeMap<String, String>,
    given: impl IntoIterator<Item = (&'a String, &'a String)>,
    own: &[&str],
) -> CodecResult<()> {
    let known = [&WRITER_OPTIONS, own].concat();
    for (key, value) in given {
        if known.contains(&key.as_str()) || stored.get(key) == Some(value) {
            continue;
        }
        if let Some(column) = stats_column(key) {
            check_column(fields, key, column)?;
            continue;
        }
        let suggestion = suggestion(fields, key, &known);
        let (key, known) = (quote(key), known.join(", "));
        return Err(invalid!(
            "the option {key} does nothing on a table that exists, where a handle takes \
                 {known} and fields.<column>.stats-mode{suggestion}"
        ));
    }
    Ok(())
}
