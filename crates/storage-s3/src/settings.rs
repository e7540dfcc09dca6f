//! From an address, the environment and options to S3 clients.
//!
//! No message here shows an address or a value: either may hold a secret.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use lakelatch_protocol::storage::{Path, Result, StorageError, StorageErrorKind};
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential};
use object_store::{ClientConfigKey, ClientOptions, RetryConfig};

use crate::connector::Connector;
use crate::failure::{Secrets, innermost};
use crate::renewal::{KeySource, Keys, RenewedKeys};
use crate::retry::PATIENCE_DEFAULT;

/// The option that allows asking the machine's own metadata service for keys.
const INSTANCE_CREDENTIALS: &str = "instance_credentials";
/// The option that says how long a request is retried.
const PATIENCE: &str = "patience";
/// The option that says when the keys expire, in milliseconds since 1970.
const EXPIRY: &str = "keys_expire_at_ms";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);

const STATIC_KEYS: [Key; 3] = [Key::AccessKeyId, Key::SecretAccessKey, Key::Token];

fn invalid(message: impl Into<String>) -> StorageError {
    StorageError::new(StorageErrorKind::Permanent, message)
}

/// Splits `s3://bucket/prefix`.
pub(crate) fn parse_url(url: &str) -> Result<(&str, Path)> {
    let is_s3 = |scheme: &str| ["s3", "s3a"].iter().any(|known| scheme.eq_ignore_ascii_case(known));
    let rest =
        url.split_once("://").filter(|(scheme, _)| is_s3(scheme)).map_or("", |(_, rest)| rest);
    let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    if !is_plain_name(bucket) || prefix.contains('?') {
        let message = "the table's address is not of the form s3://bucket/prefix; the endpoint \
                       and the keys go in options or AWS_* variables, not in the address";
        return Err(StorageError::new(StorageErrorKind::InvalidPath, message));
    }
    Ok((bucket, parse_prefix(prefix)?))
}

pub(crate) fn parse_prefix(prefix: &str) -> Result<Path> {
    match prefix.trim_end_matches('/') {
        "" => Ok(Path::root()),
        prefix => Path::parse(prefix).map_err(|_| {
            let message = "the table's prefix has an empty, `.` or `..` segment, a backslash or a \
                           control code: use plain names joined by `/`";
            StorageError::new(StorageErrorKind::InvalidPath, message)
        }),
    }
}

/// Whether a bucket or a region can stand in a URL as it is.
fn is_plain_name(name: &str) -> bool {
    name.len() <= 255
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

/// An option's name in lower case and without `aws_`, with Paimon's names translated.
fn plain_name(name: &str) -> String {
    let name = name.to_ascii_lowercase();
    match name.strip_prefix("aws_").unwrap_or(&name) {
        "s3.endpoint" => "endpoint",
        "s3.access-key" => "access_key_id",
        "s3.secret-key" => "secret_access_key",
        name => name,
    }
    .to_owned()
}

fn parse_key(name: &str) -> Option<Key> {
    format!("aws_{}", plain_name(name)).parse().ok()
}

fn parse_switch(name: &str, value: &str) -> Result<bool> {
    match value.to_ascii_lowercase().as_str() {
        "true" | "1" | "yes" | "on" => Ok(true),
        "false" | "0" | "no" | "off" => Ok(false),
        _ => Err(invalid(format!("the S3 setting {name:?} must be true or false"))),
    }
}

/// Leaves one key for the endpoint and one for the region, so that any spelling of an option
/// overrides any spelling of a variable.
fn fold_synonyms(values: &mut HashMap<Key, String>) {
    if let Some(endpoint) = values.remove(&Key::S3Endpoint) {
        values.insert(Key::Endpoint, endpoint);
    }
    if let Some(region) = values.remove(&Key::DefaultRegion) {
        values.entry(Key::Region).or_insert(region);
    }
}

/// Checked settings. They hold secrets, so they have no `Debug`.
pub(crate) struct Settings {
    values: HashMap<Key, String>,
    allows_instance: bool,
    pub(crate) patience: Duration,
    expiry: Option<SystemTime>,
    renewed: Option<Arc<RenewedKeys>>,
}

impl Settings {
    pub(crate) fn new<'a>(
        mut environment: Vec<(String, String)>,
        options: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Result<Self> {
        // So that of two spellings the same one always wins.
        environment.sort();
        let mut values: HashMap<_, _> = environment
            .into_iter()
            .filter(|(name, value)| name.starts_with("AWS_") && !value.is_empty())
            .filter_map(|(name, value)| Some((parse_key(&name)?, value)))
            .collect();
        let mut settings = Self::of_options(options)?;
        let mut given = std::mem::take(&mut settings.values);
        // Half of one identity and half of another is never meant.
        if STATIC_KEYS.iter().any(|key| given.contains_key(key)) {
            values.retain(|key, _| !STATIC_KEYS.contains(key));
        }
        fold_synonyms(&mut values);
        fold_synonyms(&mut given);
        values.extend(given);
        values.retain(|_, value| !value.is_empty());
        settings.values = values;
        settings.check_text()?;
        settings.check_credentials()?;
        settings.check_endpoint()?;
        Ok(settings)
    }

    fn of_options<'a>(options: impl Iterator<Item = (&'a str, &'a str)>) -> Result<Self> {
        let (mut given, mut allows_instance, mut patience) =
            (HashMap::new(), false, PATIENCE_DEFAULT);
        let mut expiry = None;
        for (name, value) in options {
            if plain_name(name) == EXPIRY {
                let since = value.parse().ok().map(Duration::from_millis);
                let time = since.and_then(|since| SystemTime::UNIX_EPOCH.checked_add(since));
                let wrong = || invalid(format!("the S3 setting {name:?} must be a whole number"));
                expiry = Some(time.ok_or_else(wrong)?);
                continue;
            }
            if plain_name(name) == INSTANCE_CREDENTIALS {
                allows_instance = parse_switch(name, value)?;
                continue;
            }
            if plain_name(name) == PATIENCE {
                let wrong = |_| {
                    invalid(format!("the S3 setting {name:?} must be a time such as 90s or 5m"))
                };
                patience = humantime::parse_duration(value).map_err(wrong)?;
                continue;
            }
            let Some(key) = parse_key(name).filter(|key| *key != Key::Bucket) else {
                // What follows `=` or `:` may be a value that was not split off.
                let name = name.split(['=', ':']).next().unwrap_or_default();
                return Err(invalid(format!(
                    "{name:?} is not an S3 option; the usual ones are endpoint, region, \
                     access_key_id, secret_access_key and session_token"
                )));
            };
            if given.insert(key, value.to_owned()).is_some_and(|earlier| earlier != value) {
                return Err(invalid(format!("the S3 option {name:?} is given twice: keep one")));
            }
        }
        Ok(Self { values: given, allows_instance, patience, expiry, renewed: None })
    }

    /// The keys that `options` give, whatever the environment holds.
    pub(crate) fn keys_among(options: &BTreeMap<String, String>) -> Result<Keys> {
        let options = options.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let settings = Self::of_options(options)?;
        settings.check_text()?;
        settings.keys().ok_or_else(|| invalid("no new keys were given"))
    }

    fn keys(&self) -> Option<Keys> {
        let [key_id, secret_key, token] = STATIC_KEYS.map(|key| self.values.get(&key).cloned());
        let credential = AwsCredential { key_id: key_id?, secret_key: secret_key?, token };
        Some(Keys { credential: Arc::new(credential), expiry: self.expiry })
    }

    /// Has the keys renewed from `source`, if there are any.
    pub(crate) fn renew_from(&mut self, source: Arc<dyn KeySource>) {
        self.renewed = self.keys().map(|keys| Arc::new(RenewedKeys::new(keys, source)));
    }

    /// `object_store` panics on text that cannot go into a header or a URL.
    fn check_text(&self) -> Result<()> {
        for (key, value) in &self.values {
            let is_valid = match key {
                Key::Region => is_plain_name(value),
                Key::Client(ClientConfigKey::ProxyCaCertificate) => true,
                _ => !value.contains(char::is_control),
            };
            if !is_valid {
                return Err(invalid(format!(
                    "the S3 setting {:?} holds a line break or another character that it \
                     cannot have: remove it",
                    key.as_ref()
                )));
            }
        }
        Ok(())
    }

    /// Left without keys, `object_store` would ask the instance metadata service.
    fn check_credentials(&mut self) -> Result<()> {
        let has = |key| self.values.contains_key(&key);
        let skip = self.values.get(&Key::SkipSignature);
        if skip.map_or(Ok(false), |value| parse_switch("skip_signature", value))? {
            // Never used, but with these no other source of keys is even set up.
            let unused = [Key::AccessKeyId, Key::SecretAccessKey];
            self.values.extend(unused.map(|key| (key, "(unsigned)".to_owned())));
            return Ok(());
        }
        let has_web_identity = has(Key::WebIdentityTokenFile) && has(Key::RoleArn);
        match (has(Key::AccessKeyId), has(Key::SecretAccessKey)) {
            (true, true) => Ok(()),
            (false, false) if has_web_identity || self.allows_instance => Ok(()),
            (false, false) => Err(invalid(format!(
                "no S3 keys: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the options \
                 access_key_id and secret_access_key; to use the role of this EC2 instance or \
                 container, set the option {INSTANCE_CREDENTIALS} to true. Profiles are not read, \
                 but `aws configure export-credentials --format env` gives their keys"
            ))),
            _ => Err(invalid(
                "only one S3 key is set: give both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, \
                 or both of the options access_key_id and secret_access_key",
            )),
        }
    }

    fn check_endpoint(&mut self) -> Result<()> {
        let Some(text) = self.values.get(&Key::Endpoint) else { return Ok(()) };
        let text = if text.contains("://") { text.clone() } else { format!("https://{text}") };
        let url = reqwest::Url::parse(&text).ok().filter(|url| {
            matches!(url.scheme(), "http" | "https")
                && !text.contains(['@', '?', '#'])
                && url.as_str().parse::<http::Uri>().is_ok()
        });
        let url = url.ok_or_else(|| {
            invalid(
                "the S3 endpoint is not of the form https://host:port or http://host:port; keys \
                 go in options or AWS_* variables, not in the endpoint",
            )
        })?;
        self.values.insert(Key::Endpoint, url.as_str().trim_end_matches('/').to_owned());
        if url.scheme() == "http" {
            self.values.entry(Key::Client(ClientConfigKey::AllowHttp)).or_insert("true".into());
            // A machine that only talks to its own MinIO may have no root certificates to load.
            let proxy = Key::Client(ClientConfigKey::ProxyUrl);
            if self.values.contains_key(&Key::AccessKeyId) && !self.values.contains_key(&proxy) {
                let key = Key::Client(ClientConfigKey::NoSystemCertificates);
                self.values.entry(key).or_insert("true".into());
            }
        }
        Ok(())
    }

    /// The endpoint, if it is not Amazon's. It has been checked to hold no secret.
    pub(crate) fn endpoint(&self) -> Option<&str> {
        self.values.get(&Key::Endpoint).map(String::as_str)
    }

    pub(crate) fn secrets(&self) -> Secrets {
        let is_secret = |key: &Key| {
            STATIC_KEYS.contains(key)
                || matches!(key, Key::Client(ClientConfigKey::ProxyUrl))
                || parse_key("sse_customer_key_base64") == Some(*key)
        };
        let secrets = self.values.iter().filter(|(key, _)| is_secret(key));
        let mut secrets: Vec<_> = secrets.map(|(_, value)| value.clone()).collect();
        // Longest first, as one may be part of another.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Secrets(secrets)
    }

    /// Two stores that never retry: one deletes in bulk, the other with a plain DELETE.
    pub(crate) fn build(&self, bucket: &str) -> Result<(AmazonS3, AmazonS3)> {
        self.build_from(bucket, |_| true).map_err(|_| self.blame(bucket))
    }

    /// Finds the bad setting by leaving each out in turn. The client's own message would quote the
    /// value, which may be a secret under the wrong name.
    fn blame(&self, bucket: &str) -> StorageError {
        let others = || self.values.keys().filter(|key| !STATIC_KEYS.contains(key));
        let mends = |bad: &&Key| self.build_from(bucket, |key| key != *bad).is_ok();
        let mut names: Vec<&str> = others().filter(mends).map(Key::as_ref).collect();
        if names.is_empty() {
            if let Err(error) = self.build_from(bucket, |key| STATIC_KEYS.contains(key)) {
                let cause = self.secrets().scrub(&innermost(&error));
                return invalid(format!("the S3 client cannot be set up: {cause}"));
            }
            names = others().map(Key::as_ref).collect();
        }
        names.sort_unstable();
        invalid(format!(
            "an S3 setting is not valid: check {names:?} in the options and AWS_* variables"
        ))
    }

    fn build_from(
        &self,
        bucket: &str,
        is_used: impl Fn(&Key) -> bool,
    ) -> object_store::Result<(AmazonS3, AmazonS3)> {
        // A download may take any time, as long as bytes keep coming.
        let client = ClientOptions::new()
            .with_connect_timeout(CONNECT_TIMEOUT)
            .with_read_timeout(SILENCE_TIMEOUT)
            .with_timeout_disabled();
        let mut builder = AmazonS3Builder::new().with_client_options(client);
        if let Some(renewed) = &self.renewed {
            builder = builder.with_credentials(renewed.clone());
        }
        let builder = (self.values.iter().filter(|(key, _)| is_used(key)))
            .fold(builder, |builder, (key, value)| builder.with_config(*key, value))
            .with_bucket_name(bucket)
            .with_http_connector(Connector::default())
            .with_retry(RetryConfig { max_retries: 0, ..RetryConfig::default() });
        let bulk = builder.clone().build()?;
        let builder = builder.with_credentials(bulk.credentials().clone());
        Ok((bulk, builder.with_disable_bulk_delete(true).build()?))
    }
}
