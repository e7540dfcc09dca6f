//! What `/v1/config` says, and the URLs that follow from it.

use std::collections::BTreeMap;

use http::Method;
use lakelatch_protocol::storage::{Result, StorageError, StorageErrorKind};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Deserializer};
use serde_json::Value;
use url::Url;

use super::client::Client;
use super::settings::parse_url;
use super::transport::Request;
use crate::name::TableName;
use crate::options::{Options, text};
use crate::store;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const SEPARATOR_DEFAULT: &str = "%1F";

/// A map of strings, read leniently: servers also send null, numbers and booleans.
#[derive(Default)]
pub(super) struct Properties(pub(super) Options);

impl<'de> Deserialize<'de> for Properties {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let map = Option::<BTreeMap<String, Value>>::deserialize(deserializer)?;
        let texts = map.into_iter().flatten().filter_map(|(key, value)| match value {
            Value::String(text) => Some((key, text)),
            Value::Null => None,
            value => Some((key, value.to_string())),
        });
        Ok(Self(texts.collect()))
    }
}

#[derive(Deserialize)]
struct Offered {
    #[serde(default)]
    defaults: Properties,
    #[serde(default)]
    overrides: Properties,
}

/// The user's options between the server's defaults and its overrides. How we log in is not among
/// them, since that comes first.
pub(super) struct Config {
    /// Ends with the prefix.
    root: Url,
    separator: String,
    page_size: Option<String>,
    pub(super) storage_options: Options,
}

fn escape(text: &str) -> String {
    utf8_percent_encode(text, ESCAPED).to_string()
}

/// `path` is escaped already.
fn below(url: &Url, path: &str) -> Url {
    let mut below = url.clone();
    below.set_path(&format!("{}/{}", url.path().trim_end_matches('/'), path.trim_matches('/')));
    below
}

fn invalid(name: &str) -> StorageError {
    let message = format!("{name:?} cannot name a table or a namespace in a REST catalog");
    StorageError::new(StorageErrorKind::InvalidPath, message)
}

/// A URL would lose these names, however they are escaped, and so reach something else.
fn segment(name: &str) -> Result<String> {
    if matches!(name, "" | "." | "..") { Err(invalid(name)) } else { Ok(escape(name)) }
}

impl Config {
    pub(super) async fn fetch(client: &Client) -> Result<Self> {
        let (base, given) = (&client.settings.base, &client.settings.options);
        let mut url = below(base, "v1/config");
        let warehouse = text(given, "warehouse").map(|it| format!("warehouse={}", escape(it)));
        url.set_query(warehouse.as_deref());
        let answer = client.read(Request::new(Method::GET, url)).await?;
        let Offered { defaults: Properties(defaults), overrides: Properties(overrides) } =
            client.parse(&answer, "give its configuration")?;
        let setting = |key| [&overrides, given, &defaults].into_iter().find_map(|it| text(it, key));
        // Our tokens go to no other server than the one that the user named.
        let moved = text(&overrides, "uri").and_then(parse_url);
        let base = moved.as_ref().filter(|url| url.origin() == base.origin()).unwrap_or(base);
        let separator = setting("namespace-separator").unwrap_or(SEPARATOR_DEFAULT);
        let storage_options = store::overlay(store::translate(&defaults), store::of_user(given));
        Ok(Self {
            root: below(&below(base, "v1"), setting("prefix").unwrap_or_default()),
            separator: percent_decode_str(separator).decode_utf8_lossy().into(),
            page_size: setting("rest-page-size").map(escape),
            storage_options: store::overlay(storage_options, store::translate(&overrides)),
        })
    }

    pub(super) fn namespaces(&self) -> Url {
        below(&self.root, "namespaces")
    }

    pub(super) fn tables(&self, namespace: &[String]) -> Result<Url> {
        if let Some(level) = namespace.iter().find(|level| level.contains(&self.separator)) {
            return Err(invalid(level));
        }
        let namespace = segment(&namespace.join(&self.separator))?;
        Ok(below(&self.namespaces(), &format!("{namespace}/tables")))
    }

    pub(super) fn table(&self, table: &TableName) -> Result<Url> {
        Ok(below(&self.tables(&table.namespace)?, &segment(&table.name)?))
    }

    /// The first page's `token` is empty, which tells the server that we can page.
    pub(super) fn page(&self, namespace: &[String], token: &str) -> Result<Url> {
        let mut url = self.tables(namespace)?;
        let size = self.page_size.as_ref().map(|size| format!("&pageSize={size}"));
        url.set_query(Some(&format!("pageToken={}{}", escape(token), size.unwrap_or_default())));
        Ok(url)
    }
}
