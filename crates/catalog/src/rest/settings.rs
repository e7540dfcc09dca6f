//! From a URL and options to checked settings. No message shows a value, which may be a secret.

use std::time::Duration;

use http::header::{ACCEPT, USER_AGENT};
use http::{HeaderMap, HeaderName, HeaderValue};
use lakelatch_protocol::storage::Result;
use url::Url;

use super::failure::Secrets;
use super::oauth::Credential;
use super::sigv4::Signer;
use crate::options::{self, Options, text};
use crate::{permanent, store};

const OPTIONS: [&str; 20] = [
    "warehouse",
    "token",
    "credential",
    "oauth2-server-uri",
    "scope",
    "audience",
    "resource",
    "rest.sigv4-enabled",
    "rest.signing-region",
    "rest.signing-name",
    "rest.access-key-id",
    "rest.secret-access-key",
    "rest.session-token",
    "header.*",
    "prefix",
    "namespace-separator",
    "rest-page-size",
    "ssl.cabundle",
    "timeout",
    "reply-size-max",
];
const TIMEOUT_DEFAULT: Duration = Duration::from_secs(60);
const REPLY_SIZE_MAX_DEFAULT: usize = 256 << 20;

/// They hold secrets, so they have no `Debug`.
pub(super) struct Settings {
    /// It has no user, query or fragment.
    pub(super) base: Url,
    pub(super) options: Options,
    pub(super) headers: HeaderMap,
    /// The `Authorization` that the option `token` gives.
    pub(super) token: Option<HeaderValue>,
    pub(super) credential: Option<Credential>,
    pub(super) signer: Option<Signer>,
    pub(super) timeout: Duration,
    pub(super) reply_size_max: usize,
    pub(super) secrets: Secrets,
}

impl Settings {
    pub(super) fn new(url: &str, options: &Options) -> Result<Self> {
        options::check("REST", options, &OPTIONS)?;
        let base = parse_url(url).ok_or_else(|| {
            permanent(
                "a REST catalog's URL is https://HOST:PORT/PATH, with no user or parameter; a \
                 token, a credential or a warehouse goes in the catalog's options",
            )
        })?;
        let token = text(options, "token")
            .map(|token| bearer(token).ok_or_else(|| permanent(unfit_for_header("token"))));
        count(options, "rest-page-size")?;
        let signer = Signer::new(options)?;
        let credential = Credential::new(&base, options)?;
        let mut secrets = Secrets::default();
        secrets.extend(text(options, "token"));
        secrets.extend(credential.iter().map(Credential::secret));
        secrets.extend(signer.iter().flat_map(Signer::secrets));
        let store = store::of_user(options);
        secrets
            .extend(["secret_access_key", "session_token"].iter().flat_map(|it| text(&store, it)));
        let headers = options.iter().filter(|(key, _)| key.starts_with("header."));
        secrets.extend(headers.flat_map(|(_, value)| secret_words(value)));
        Ok(Self {
            base,
            options: options.clone(),
            headers: self::headers(options)?,
            token: token.transpose()?,
            credential,
            signer,
            timeout: options::timeout(options)?.unwrap_or(TIMEOUT_DEFAULT),
            reply_size_max: count(options, "reply-size-max")?.unwrap_or(REPLY_SIZE_MAX_DEFAULT),
            secrets,
        })
    }

    pub(super) fn address(&self) -> &str {
        self.base.as_str().trim_end_matches('/')
    }
}

/// An HTTP URL in which no secret can hide.
pub(super) fn parse_url(text: &str) -> Option<Url> {
    let url = Url::parse(text).ok().filter(|_| !text.contains(['@', '?', '#']))?;
    matches!(url.scheme(), "http" | "https").then_some(url)
}

/// The `Authorization` for a token, if it can stand in a header.
pub(super) fn bearer(token: &str) -> Option<HeaderValue> {
    sensitive(&format!("Bearer {}", token.trim()))
}

pub(super) fn unfit_for_header(key: &str) -> String {
    format!(
        "the catalog's option {:?} holds a line break or another character that a header cannot \
         have; remove it",
        options::shown(key)
    )
}

fn sensitive(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok().filter(|_| text.is_ascii())?;
    value.set_sensitive(true);
    Some(value)
}

/// Any header may carry a key, but hiding a word such as `true` would only garble messages.
fn secret_words(value: &str) -> impl Iterator<Item = &str> {
    value.split_whitespace().filter(|word| word.len() >= 8)
}

fn count(options: &Options, key: &str) -> Result<Option<usize>> {
    let parse = |text: &str| {
        let count = text.parse().ok().filter(|count| *count > 0);
        count.ok_or_else(|| permanent(format!("the catalog's option {key:?} is a number above 0")))
    };
    text(options, key).map(parse).transpose()
}

/// Ours, and over them the user's. An empty value removes one.
fn headers(options: &Options) -> Result<HeaderMap> {
    let ours = [
        (ACCEPT, "application/json"),
        (USER_AGENT, concat!("lakelatch/", env!("CARGO_PKG_VERSION"))),
        (HeaderName::from_static("x-iceberg-access-delegation"), "vended-credentials"),
    ];
    let mut headers =
        HeaderMap::from_iter(ours.map(|(name, it)| (name, HeaderValue::from_static(it))));
    for (key, value) in options {
        let Some(name) = key.strip_prefix("header.") else { continue };
        let unfit = || permanent(unfit_for_header(key));
        let name = HeaderName::try_from(name).map_err(|_| unfit())?;
        if value.is_empty() {
            headers.remove(name);
        } else {
            headers.try_insert(name, sensitive(value).ok_or_else(unfit)?).map_err(|_| unfit())?;
        }
    }
    Ok(headers)
}
