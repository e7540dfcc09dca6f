//! From Iceberg's names for the settings of S3 to those that our store takes.

type Options = std::collections::BTreeMap<String, String>;

/// The store's option for when its keys expire, in milliseconds since 1970.
pub(crate) const EXPIRY: &str = "keys_expire_at_ms";
const IDENTITY: [&str; 4] = ["access_key_id", "secret_access_key", "session_token", EXPIRY];

/// Of two names for one setting, the later wins.
const NAMES: [(&str, &str); 11] = [
    ("client.region", "region"),
    ("client.access-key-id", "access_key_id"),
    ("client.secret-access-key", "secret_access_key"),
    ("client.session-token", "session_token"),
    ("s3.endpoint", "endpoint"),
    ("s3.region", "region"),
    ("s3.access-key-id", "access_key_id"),
    ("s3.secret-access-key", "secret_access_key"),
    ("s3.session-token", "session_token"),
    ("s3.session-token-expires-at-ms", EXPIRY),
    ("s3.anonymous", "skip_signature"),
];
const ENCRYPTION: [&str; 2] = ["s3.sse.type", "s3.sse.key"];
/// The store always puts the bucket in the path, and derives a key's digest itself.
const NEEDLESS: [&str; 3] = ["s3.path-style-access", "s3.force-virtual-addressing", "s3.sse.md5"];

pub(crate) fn usual_options<'a>() -> impl Iterator<Item = &'a str> {
    NAMES.iter().map(|(name, _)| *name)
}

pub(crate) fn is_option(key: &str) -> bool {
    key.starts_with("s3.") || usual_options().any(|name| name == key)
}

/// The store's options among a user's. One that Iceberg does not name is handed on without its
/// `s3.`, for the store to take or refuse.
pub(crate) fn of_user(options: &Options) -> Options {
    let is_icebergs =
        |key: &str| usual_options().chain(ENCRYPTION).chain(NEEDLESS).any(|name| name == key);
    let others = options.iter().filter(|(key, _)| !is_icebergs(key)).filter_map(|(key, value)| {
        let name = match key.strip_prefix("s3.")? {
            "access-key" => "access_key_id",
            "secret-key" => "secret_access_key",
            "proxy-uri" => "proxy_url",
            name => name,
        };
        Some((name.replace('-', "_"), value.clone()))
    });
    others.chain(translate(options)).collect()
}

/// The store's options that Iceberg names. A server can set no others: it must not be able to send
/// the store to a metadata service, or turn off its checks.
pub(crate) fn translate(properties: &Options) -> Options {
    let given = |name: &str| properties.get(name).filter(|value| !value.is_empty());
    let named = NAMES.iter().filter_map(|(name, ours)| Some((*ours, given(name)?.as_str())));
    let mut options: Vec<_> = named.collect();
    let [kind, key] = ENCRYPTION.map(given);
    if let Some(kind) = kind.filter(|kind| !kind.eq_ignore_ascii_case("none")) {
        let (kind, key_name) = match kind.to_ascii_lowercase().as_str() {
            "s3" => ("AES256", None),
            "kms" => ("aws:kms", Some("sse_kms_key_id")),
            "dsse-kms" => ("aws:kms:dsse", Some("sse_kms_key_id")),
            "custom" => ("sse-c", Some("sse_customer_key_base64")),
            _ => (kind.as_str(), None),
        };
        options.push(("server_side_encryption", kind));
        options.extend(key_name.zip(key.map(String::as_str)));
    }
    options.into_iter().map(|(name, value)| (name.into(), value.into())).collect()
}

/// Lays `upper` over `lower`. Half of one identity and half of another is never meant.
pub fn overlay(mut lower: Options, upper: Options) -> Options {
    if upper.contains_key("access_key_id") {
        lower.retain(|name, _| !IDENTITY.contains(&name.as_str()));
    }
    lower.extend(upper);
    lower
}
