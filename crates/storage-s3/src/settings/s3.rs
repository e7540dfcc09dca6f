//! The settings of S3.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use lakelatch_protocol::storage::Result;
use object_store::ClientConfigKey;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key, AwsCredential};

use super::{
    Dialect, Environment, INSTANCE_CREDENTIALS, Settings, Stores, client_options, invalid,
    no_retries,
};
use crate::address::Cloud;
use crate::connector::Connector;
use crate::renewal::{KeySource, Keys, RenewedKeys};

/// The option that says when the keys expire, in milliseconds since 1970.
pub(super) const EXPIRY: &str = "keys_expire_at_ms";
const STATIC_KEYS: [Key; 3] = [Key::AccessKeyId, Key::SecretAccessKey, Key::Token];

#[derive(Default)]
pub(super) struct S3 {
    expiry: Option<SystemTime>,
    /// The option that names a profile.
    profile: Option<String>,
    source: Option<Arc<dyn KeySource>>,
    renewed: Option<Arc<RenewedKeys>>,
}

impl S3 {
    pub(super) fn renewing_from(source: Option<Arc<dyn KeySource>>) -> Self {
        Self { source, ..Self::default() }
    }
}

/// The keys that `options` give, whatever the environment holds.
pub(crate) fn keys_among(options: &BTreeMap<String, String>) -> Result<Keys> {
    let options = options.iter().map(|(name, value)| (name.as_str(), value.as_str()));
    let settings = Settings::of_options(S3::default(), &Vec::from_iter(options))?;
    settings.check_text()?;
    settings.keys().ok_or_else(|| invalid("no new keys were given"))
}

impl Settings<S3> {
    fn keys(&self) -> Option<Keys> {
        let [key_id, secret_key, token] = STATIC_KEYS.map(|key| self.values.get(&key).cloned());
        let credential = AwsCredential { key_id: key_id?, secret_key: secret_key?, token };
        Some(Keys { credential: Arc::new(credential), expiry: self.dialect.expiry })
    }

    /// Takes the keys from a profile, and its region and endpoint unless those are given.
    #[cfg(feature = "aws-profiles")]
    fn use_profile(&mut self, environment: &Environment) -> Result<()> {
        let profile = super::profile::Profile::load(self.dialect.profile.as_deref(), environment)?;
        let profile = profile.ok_or_else(no_keys)?;
        // Going to Amazon instead of the profile's own server is never meant.
        if profile.setting("services").is_some() && !self.has(Key::Endpoint) {
            return Err(invalid(
                "the AWS profile has a services section, which is not read; give the option \
                 endpoint, or set AWS_ENDPOINT_URL",
            ));
        }
        for (key, name) in [(Key::Region, "region"), (Key::Endpoint, "endpoint_url")] {
            if let Some(value) = profile.setting(name) {
                self.values.entry(key).or_insert_with(|| value.into());
            }
        }
        self.values.retain(|key, _| !STATIC_KEYS.contains(key));
        let profile = profile.in_region(self.values.get(&Key::Region).map_or("us-east-1", |it| it));
        self.dialect.renewed = Some(Arc::new(RenewedKeys::fetched_from(Arc::new(profile))));
        Ok(())
    }

    #[cfg(not(feature = "aws-profiles"))]
    fn use_profile(&mut self, _: &Environment) -> Result<()> {
        let advice = "To read profiles, turn on the feature \"aws-profiles\"";
        Err(invalid(format!("{}. {advice}", no_keys())))
    }
}

fn no_keys() -> lakelatch_protocol::storage::StorageError {
    invalid(format!(
        "no S3 keys: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the options access_key_id \
         and secret_access_key, or name a profile in AWS_PROFILE; to use the role of this EC2 \
         instance or container, set the option {INSTANCE_CREDENTIALS} to true"
    ))
}

impl Dialect for S3 {
    type Key = Key;

    const CLOUD: Cloud = Cloud::S3;
    const ENDPOINT: Key = Key::Endpoint;
    const IDENTITY: &[Key] = &STATIC_KEYS;
    const PLAIN_KEY: Key = Key::AccessKeyId;
    const IN_HOST: &[Key] = &[Key::Region];
    const USUAL_OPTIONS: &str =
        "endpoint, region, profile, access_key_id, secret_access_key and session_token";

    fn key(name: &str) -> Option<Key> {
        // These three are Paimon's names.
        let name = match name {
            "s3.endpoint" => "endpoint",
            "s3.access-key" => "access_key_id",
            "s3.secret-key" => "secret_access_key",
            name => name,
        };
        format!("aws_{name}").parse().ok().filter(|key| *key != Key::Bucket)
    }

    fn client_key(key: ClientConfigKey) -> Key {
        Key::Client(key)
    }

    fn is_secret(key: Key) -> bool {
        STATIC_KEYS.contains(&key) || Self::key("sse_customer_key_base64") == Some(key)
    }

    fn take_option(&mut self, name: &str, value: &str) -> Result<bool> {
        match name {
            "profile" => self.profile = Some(value.to_owned()).filter(|it| !it.is_empty()),
            EXPIRY => {
                let since = value.parse().ok().map(Duration::from_millis);
                let time = since.and_then(|since| SystemTime::UNIX_EPOCH.checked_add(since));
                let wrong = || Settings::<Self>::wrong(name, "must be a whole number");
                self.expiry = Some(time.ok_or_else(wrong)?);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn fold_synonyms(values: &mut HashMap<Key, String>) {
        if let Some(endpoint) = values.remove(&Key::S3Endpoint) {
            values.insert(Key::Endpoint, endpoint);
        }
        if let Some(region) = values.remove(&Key::DefaultRegion) {
            values.entry(Key::Region).or_insert(region);
        }
    }

    fn find_keys(settings: &mut Settings<Self>, environment: &Environment) -> Result<()> {
        if settings.is_on(Key::SkipSignature)? {
            // Never used, but with these no other source of keys is even set up.
            let unused = [Key::AccessKeyId, Key::SecretAccessKey];
            settings.values.extend(unused.map(|key| (key, "(unsigned)".to_owned())));
            return Ok(());
        }
        if settings.dialect.profile.is_some() {
            return settings.use_profile(environment);
        }
        if let Some((keys, source)) = settings.keys().zip(settings.dialect.source.take()) {
            settings.dialect.renewed = Some(Arc::new(RenewedKeys::new(keys, source)));
        }
        let has_web_identity =
            settings.has(Key::WebIdentityTokenFile) && settings.has(Key::RoleArn);
        match (settings.has(Key::AccessKeyId), settings.has(Key::SecretAccessKey)) {
            (true, true) => Ok(()),
            (false, false) if has_web_identity || settings.allows_instance => Ok(()),
            (false, false) => settings.use_profile(environment),
            _ => Err(invalid(
                "only one S3 key is set: give both AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, \
                 or both of the options access_key_id and secret_access_key",
            )),
        }
    }

    fn build(
        &self,
        bucket: &str,
        values: impl Iterator<Item = (Key, String)>,
    ) -> object_store::Result<Stores> {
        let mut builder = AmazonS3Builder::new().with_client_options(client_options());
        if let Some(renewed) = &self.renewed {
            builder = builder.with_credentials(renewed.clone());
        }
        let builder = values
            .fold(builder, |builder, (key, value)| builder.with_config(key, value))
            .with_bucket_name(bucket)
            .with_http_connector(Connector::default())
            .with_retry(no_retries());
        let bulk = builder.clone().build()?;
        let builder = builder.with_credentials(bulk.credentials().clone());
        Ok([Arc::new(bulk), Arc::new(builder.with_disable_bulk_delete(true).build()?)])
    }
}
