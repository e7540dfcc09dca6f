//! Checking the options that a catalog is given. No message shows a value, which may be a secret.

use std::collections::BTreeMap;
use std::time::Duration;

use lakelatch_core::spelling::nearest;
use lakelatch_protocol::storage::Result;

use crate::{permanent, store};

pub(crate) type Options = BTreeMap<String, String>;

const TIMEOUT_MAX: Duration = Duration::from_secs(3600);

/// Refuses any option that is neither `known` nor the store's. A known name that ends in `*` stands
/// for all that begin like it.
pub(crate) fn check(kind: &str, options: &Options, known: &[&str]) -> Result<()> {
    let is_known = |key: &str| {
        let matches = |name: &&str| match name.strip_suffix('*') {
            Some(start) => key.starts_with(start),
            None => key == *name,
        };
        known.iter().any(matches) || store::is_option(key)
    };
    let Some(key) = options.keys().find(|key| !is_known(key)) else { return Ok(()) };
    let key = shown(key);
    let suggestion = nearest(key, known.iter().copied().chain(store::usual_options()));
    let suggestion = suggestion.map(|name| format!("; did you mean {name:?}?")).unwrap_or_default();
    Err(permanent(format!(
        "a {kind} catalog has no option {key:?}: it takes {} and s3.*{suggestion}",
        known.join(", ")
    )))
}

/// An option's name without what follows `=` or `:`, which may be a value that was not split off.
pub(crate) fn shown(key: &str) -> &str {
    key.split(['=', ':']).next().unwrap_or_default()
}

/// An option's value, unless it is empty.
pub(crate) fn text<'a>(options: &'a Options, key: &str) -> Option<&'a str> {
    options.get(key).map(String::as_str).filter(|value| !value.is_empty())
}

/// The option `timeout`.
pub(crate) fn timeout(options: &Options) -> Result<Option<Duration>> {
    let Some(seconds) = text(options, "timeout") else { return Ok(None) };
    let timeout = seconds.parse().ok().and_then(|it| Duration::try_from_secs_f64(it).ok());
    match timeout.filter(|it| (Duration::from_millis(1)..=TIMEOUT_MAX).contains(it)) {
        None => Err(permanent("a catalog's timeout is a number of seconds, up to 3600")),
        timeout => Ok(timeout),
    }
}
