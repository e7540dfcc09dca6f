//! From variables and options to a cloud's clients.
//!
//! No message here shows a value: it may hold a secret.

#[cfg(feature = "azure")]
mod azure;
#[cfg(feature = "gcs")]
mod gcs;
#[cfg(feature = "aws-profiles")]
mod profile;
mod s3;

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use lakelatch_protocol::storage::{Result, StorageError, StorageErrorKind};
use object_store::list::PaginatedListStore;
use object_store::multipart::MultipartStore;
use object_store::{ClientConfigKey, ClientOptions, ObjectStore, RetryConfig};

pub(crate) use self::s3::keys_among;
use crate::address::{Address, Cloud, is_plain_name};
use crate::failure::{Secrets, innermost};
use crate::renewal::KeySource;
use crate::retry::PATIENCE_DEFAULT;

/// The option that allows asking the machine's own metadata service for keys.
const INSTANCE_CREDENTIALS: &str = "instance_credentials";
/// The option that says how long a request is retried.
const PATIENCE: &str = "patience";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);

/// The variables of a process, by name.
pub(crate) type Environment = std::collections::BTreeMap<String, String>;

/// What each cloud's store offers beyond [`ObjectStore`].
pub(crate) trait CloudStore: ObjectStore + MultipartStore + PaginatedListStore {}

impl<T: ObjectStore + MultipartStore + PaginatedListStore> CloudStore for T {}

/// Two stores that never retry. On S3 the second deletes without DeleteObjects. Elsewhere they are the same.
type Stores = [Arc<dyn CloudStore>; 2];

pub(crate) struct Clients {
    pub(crate) stores: Stores,
    pub(crate) patience: Duration,
    /// The endpoint, if it is not the cloud's own. It has been checked to hold no secret.
    pub(crate) endpoint: Option<String>,
    pub(crate) secrets: Secrets,
}

/// Sets up the clients for `address`. If the options hold keys for S3, `source` renews them.
pub(crate) fn connect(
    address: &Address<'_>,
    environment: &Environment,
    options: &[(&str, &str)],
    source: Option<Arc<dyn KeySource>>,
) -> Result<Clients> {
    match address.cloud {
        Cloud::S3 => {
            let dialect = s3::S3::renewing_from(source);
            Settings::of_options(dialect, options)?.connect(address.bucket, environment)
        }
        #[cfg(feature = "azure")]
        Cloud::Azure => {
            let dialect = azure::Azure { names_account: address.bucket.contains('@') };
            Settings::of_options(dialect, options)?.connect(address.bucket, environment)
        }
        #[cfg(feature = "gcs")]
        Cloud::Gcs => Settings::of_options(gcs::Gcs, options)?.connect(address.bucket, environment),
        #[cfg(not(all(feature = "azure", feature = "gcs")))]
        cloud => {
            let name = cloud.name();
            let message = format!(
                "{name} is not supported by this build; turn on the feature {:?}",
                name.to_ascii_lowercase()
            );
            Err(StorageError::new(StorageErrorKind::Unsupported, message))
        }
    }
}

/// What differs between the clouds' settings.
trait Dialect: Sized {
    /// `object_store`'s name of a setting.
    type Key: Copy + Eq + Hash + AsRef<str> + 'static;

    const CLOUD: Cloud;
    const ENDPOINT: Self::Key;
    /// The settings that say who is calling. If an option is one of them, no such variable counts.
    const IDENTITY: &[Self::Key];
    /// A key that is used as it is, with no other server to ask.
    const PLAIN_KEY: Self::Key;
    /// The settings that become part of the server's name.
    const IN_HOST: &[Self::Key] = &[];
    /// The settings that hold the text of a file.
    const MULTILINE: &[Self::Key] = &[];
    /// Beside the identity, the settings without which no client can be built.
    const REQUIRED: &[Self::Key] = &[];
    /// Completes "the usual ones are".
    const USUAL_OPTIONS: &str;

    /// The setting with this name, which is in lower case and lacks the cloud's prefix.
    fn key(name: &str) -> Option<Self::Key>;

    fn client_key(key: ClientConfigKey) -> Self::Key;

    fn is_secret(key: Self::Key) -> bool;

    /// Takes an option that `object_store` does not know, and tells whether it is one of ours.
    fn take_option(&mut self, _name: &str, _value: &str) -> Result<bool> {
        Ok(false)
    }

    /// Leaves one key for each setting, so that any spelling of an option overrides any of a variable.
    fn fold_synonyms(_values: &mut HashMap<Self::Key, String>) {}

    /// Settles where the keys come from. Left without any, `object_store` would ask the metadata service.
    fn find_keys(settings: &mut Settings<Self>, environment: &Environment) -> Result<()>;

    fn build(
        &self,
        bucket: &str,
        values: impl Iterator<Item = (Self::Key, String)>,
    ) -> object_store::Result<Stores>;
}

fn invalid(message: impl Into<String>) -> StorageError {
    StorageError::new(StorageErrorKind::Permanent, message)
}

/// A download may take any time, as long as bytes keep coming.
fn client_options() -> ClientOptions {
    ClientOptions::new()
        .with_connect_timeout(CONNECT_TIMEOUT)
        .with_read_timeout(SILENCE_TIMEOUT)
        .with_timeout_disabled()
}

fn no_retries() -> RetryConfig {
    RetryConfig { max_retries: 0, ..RetryConfig::default() }
}

/// They hold secrets, so they have no `Debug`.
struct Settings<D: Dialect> {
    dialect: D,
    values: HashMap<D::Key, String>,
    allows_instance: bool,
    patience: Duration,
}

impl<D: Dialect> Settings<D> {
    const NAME: &str = D::CLOUD.name();

    fn wrong(name: &str, problem: &str) -> StorageError {
        invalid(format!("the {} setting {name:?} {problem}", Self::NAME))
    }

    fn parse_switch(name: &str, value: &str) -> Result<bool> {
        match value.to_ascii_lowercase().as_str() {
            "true" | "1" | "yes" | "on" => Ok(true),
            "false" | "0" | "no" | "off" => Ok(false),
            _ => Err(Self::wrong(name, "must be true or false")),
        }
    }

    fn has(&self, key: D::Key) -> bool {
        self.values.contains_key(&key)
    }

    fn is_on(&self, key: D::Key) -> Result<bool> {
        self.values.get(&key).map_or(Ok(false), |value| Self::parse_switch(key.as_ref(), value))
    }

    fn of_options(dialect: D, options: &[(&str, &str)]) -> Result<Self> {
        let (values, patience) = (HashMap::new(), PATIENCE_DEFAULT);
        let mut settings = Self { dialect, values, allows_instance: false, patience };
        for (name, value) in options {
            let lower = name.to_ascii_lowercase();
            let plain = lower.strip_prefix(D::CLOUD.setting_prefix()).unwrap_or(&lower);
            // One command can reach several clouds.
            if !Cloud::ALL.iter().any(|other| plain.starts_with(other.setting_prefix())) {
                settings.take_option(name, plain, value)?;
            }
        }
        D::fold_synonyms(&mut settings.values);
        Ok(settings)
    }

    fn take_option(&mut self, name: &str, plain: &str, value: &str) -> Result<()> {
        if plain == INSTANCE_CREDENTIALS {
            self.allows_instance = Self::parse_switch(name, value)?;
        } else if plain == PATIENCE {
            let wrong = |_| Self::wrong(name, "must be a time such as 90s or 5m");
            self.patience = humantime::parse_duration(value).map_err(wrong)?;
        } else if let Some(key) = D::key(plain) {
            if self.values.insert(key, value.to_owned()).is_some_and(|earlier| earlier != value) {
                return Err(Self::wrong(name, "is given twice: keep one"));
            }
        } else if !self.dialect.take_option(plain, value)? {
            // What follows `=` or `:` may be a value that was not split off.
            let name = name.split(['=', ':']).next().unwrap_or_default();
            let article = if D::CLOUD == Cloud::Gcs { "a" } else { "an" };
            return Err(invalid(format!(
                "{name:?} is not {article} {} option; the usual ones are {}",
                Self::NAME,
                D::USUAL_OPTIONS
            )));
        }
        Ok(())
    }

    fn connect(mut self, bucket: &str, environment: &Environment) -> Result<Clients> {
        self.add_variables(environment);
        D::find_keys(&mut self, environment)?;
        self.check_text()?;
        self.check_endpoint()?;
        Ok(Clients {
            stores: self.build(bucket, |_| true).map_err(|_| self.blame(bucket))?,
            patience: self.patience,
            endpoint: self.values.get(&D::ENDPOINT).cloned(),
            secrets: self.secrets(),
        })
    }

    fn add_variables(&mut self, environment: &Environment) {
        let prefix = D::CLOUD.setting_prefix().to_ascii_uppercase();
        let key = |name: &str| D::key(&name.strip_prefix(&prefix)?.to_ascii_lowercase());
        let set = environment.iter().filter(|(_, value)| !value.is_empty());
        let mut values: HashMap<_, _> =
            set.filter_map(|(name, value)| Some((key(name)?, value.clone()))).collect();
        // Half of one identity and half of another is never meant.
        let is_set = |value: &String| {
            !value.is_empty() && !matches!(Self::parse_switch("", value), Ok(false))
        };
        if D::IDENTITY.iter().any(|key| self.values.get(key).is_some_and(is_set)) {
            values.retain(|key, _| !D::IDENTITY.contains(key));
        }
        D::fold_synonyms(&mut values);
        values.extend(self.values.drain());
        values.retain(|_, value| !value.is_empty());
        self.values = values;
    }

    /// `object_store` panics on text that cannot go into a header or a URL.
    fn check_text(&self) -> Result<()> {
        for (key, value) in &self.values {
            let is_valid = if D::IN_HOST.contains(key) {
                is_plain_name(value)
            } else {
                D::MULTILINE.contains(key)
                    || *key == D::client_key(ClientConfigKey::ProxyCaCertificate)
                    || !value.contains(char::is_control)
            };
            if !is_valid {
                let problem =
                    "holds a line break or another character that it cannot have: remove it";
                return Err(Self::wrong(key.as_ref(), problem));
            }
        }
        Ok(())
    }

    fn check_endpoint(&mut self) -> Result<()> {
        let Some(text) = self.values.get(&D::ENDPOINT) else { return Ok(()) };
        let text = if text.contains("://") { text.clone() } else { format!("https://{text}") };
        let url = reqwest::Url::parse(&text).ok().filter(|url| {
            matches!(url.scheme(), "http" | "https")
                && !text.contains(['@', '?', '#'])
                && url.as_str().parse::<http::Uri>().is_ok()
        });
        let url = url.ok_or_else(|| {
            invalid(format!(
                "the {} endpoint is not of the form https://host:port or http://host:port; keys \
                 go in options or variables, not in the endpoint",
                Self::NAME
            ))
        })?;
        self.values.insert(D::ENDPOINT, url.as_str().trim_end_matches('/').to_owned());
        if url.scheme() == "http" {
            self.values.entry(D::client_key(ClientConfigKey::AllowHttp)).or_insert("true".into());
            // A machine that only talks to its own MinIO may have no root certificates to load.
            if self.has(D::PLAIN_KEY) && !self.has(D::client_key(ClientConfigKey::ProxyUrl)) {
                let key = D::client_key(ClientConfigKey::NoSystemCertificates);
                self.values.entry(key).or_insert("true".into());
            }
        }
        Ok(())
    }

    fn secrets(&self) -> Secrets {
        let is_secret = |key| D::is_secret(key) || key == D::client_key(ClientConfigKey::ProxyUrl);
        let secrets = self.values.iter().filter(|(key, _)| is_secret(**key));
        let mut secrets: Vec<_> = secrets.map(|(_, value)| value.clone()).collect();
        // Longest first, as one may be part of another.
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Secrets(secrets)
    }

    fn build(
        &self,
        bucket: &str,
        is_used: impl Fn(&D::Key) -> bool,
    ) -> object_store::Result<Stores> {
        let values = self.values.iter().filter(|(key, _)| is_used(key));
        self.dialect.build(bucket, values.map(|(key, value)| (*key, value.clone())))
    }

    /// Finds the bad setting by leaving each out in turn. The client's own message would quote the
    /// value, which may be a secret under the wrong name.
    fn blame(&self, bucket: &str) -> StorageError {
        let is_needed = |key: &D::Key| D::IDENTITY.contains(key) || D::REQUIRED.contains(key);
        let others = || self.values.keys().filter(|key| !is_needed(key));
        let mends = |bad: &&D::Key| self.build(bucket, |key| key != *bad).is_ok();
        let mut names: Vec<&str> = others().filter(mends).map(AsRef::as_ref).collect();
        if names.is_empty() {
            if let Err(error) = self.build(bucket, is_needed) {
                let (name, keys) = (Self::NAME, D::CLOUD.key_settings());
                let cause = self.secrets().scrub(&innermost(&error));
                return invalid(format!(
                    "the {name} client cannot be set up: {cause}; check {keys}, or the options \
                     that replace them"
                ));
            }
            names = others().map(AsRef::as_ref).collect();
        }
        names.sort_unstable();
        invalid(format!(
            "a setting is not valid: check {names:?} in the {} options and variables",
            Self::NAME
        ))
    }
}
