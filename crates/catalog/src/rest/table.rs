//! A table as the catalog last sent it: its metadata, its own token and its vended credentials.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use http::HeaderValue;
use http::header::ETAG;
use serde::de::Error;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::config::Properties;
use super::settings::bearer;
use super::transport::Reply;
use crate::options::{Options, text};
use crate::service::Loaded;
use crate::store;

/// How long keys or a token that name no expiry are taken to last.
const LIFE_DEFAULT: Duration = Duration::from_secs(600);

/// The protocol's `LoadTableResult`. A commit's reply has only the first two fields.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Body<'a> {
    metadata_location: Option<String>,
    #[serde(borrow, deserialize_with = "object")]
    metadata: &'a RawValue,
    #[serde(default)]
    config: Properties,
    storage_credentials: Option<Vec<StorageCredential>>,
}

fn object<'de, D: Deserializer<'de>>(deserializer: D) -> Result<&'de RawValue, D::Error> {
    let raw = <&RawValue>::deserialize(deserializer)?;
    if raw.get().starts_with('{') { Ok(raw) } else { Err(D::Error::custom("not an object")) }
}

#[derive(Deserialize)]
struct StorageCredential {
    prefix: String,
    config: Properties,
}

#[derive(Deserialize)]
struct Place {
    location: String,
}

#[derive(Clone, Default)]
pub(super) struct Table {
    pub(super) loaded: Loaded,
    /// The `Authorization` for its commits, if it has its own.
    pub(super) token: Option<HeaderValue>,
    tag: Option<HeaderValue>,
    /// When half the life of its keys or its token is over.
    renewal: Option<SystemTime>,
}

impl Body<'_> {
    /// The credential with the longest prefix that covers the table's folder.
    fn credential(&self) -> Option<&Options> {
        let credentials = self.storage_credentials.as_ref().filter(|all| !all.is_empty())?;
        let Place { location } = serde_json::from_str(self.metadata.get()).ok()?;
        let plain = |url: &str| url.replacen("s3a://", "s3://", 1);
        let folder = plain(&location) + "/";
        let covering = credentials.iter().filter(|it| folder.starts_with(&plain(&it.prefix)));
        covering.max_by_key(|it| it.prefix.len()).map(|it| &it.config.0)
    }
}

impl Table {
    /// A table of which only the catalog's own options for the store are known.
    pub(super) fn new(storage_options: Options) -> Self {
        Self { loaded: Loaded { storage_options, ..Loaded::default() }, ..Self::default() }
    }

    /// The same table with the metadata of `reply`, and with any keys or token that it brings.
    pub(super) fn updated(mut self, body: &Body<'_>, reply: &Reply) -> Self {
        let Properties(config) = &body.config;
        let credential = body.credential().map(store::translate).unwrap_or_default();
        let vended = store::overlay(store::translate(config), credential);
        let token = text(config, "token").and_then(bearer);
        if token.is_some() || vended.contains_key("access_key_id") {
            let now = SystemTime::now();
            let expiry = text(&vended, store::EXPIRY).and_then(|ms| ms.parse().ok());
            let expiry = expiry.and_then(|ms| UNIX_EPOCH.checked_add(Duration::from_millis(ms)));
            let life = expiry.map_or(LIFE_DEFAULT, |it| it.duration_since(now).unwrap_or_default());
            self.renewal = Some(now + life / 2);
        }
        self.token = token.or(self.token);
        self.tag = reply.headers.get(ETAG).filter(|tag| tag.to_str().is_ok()).cloned();
        self.loaded = Loaded {
            location: body.metadata_location.clone(),
            metadata: reply.body.slice_ref(body.metadata.get().as_bytes()),
            storage_options: store::overlay(self.loaded.storage_options, vended),
        };
        self
    }

    /// The tag for `If-None-Match`. A 304 brings no new keys, so there is none once they are due.
    pub(super) fn tag(&self) -> Option<HeaderValue> {
        self.tag.clone().filter(|_| self.renewal.is_none_or(|due| SystemTime::now() < due))
    }
}
