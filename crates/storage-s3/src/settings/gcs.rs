//! The settings of Google Cloud Storage.

use std::path::Path;
use std::sync::Arc;

use lakelatch_protocol::storage::Result;
use object_store::ClientConfigKey;
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey as Key};

use super::{
    Dialect, Environment, INSTANCE_CREDENTIALS, Settings, Stores, client_options, invalid,
    no_retries,
};
use crate::address::Cloud;
use crate::connector::Connector;

/// The variable with the user's folder, and the file below it in which `gcloud` keeps a login.
const LOGIN: (&str, &str) = if cfg!(windows) {
    ("APPDATA", "gcloud/application_default_credentials.json")
} else {
    ("HOME", ".config/gcloud/application_default_credentials.json")
};

pub(super) struct Gcs;

impl Dialect for Gcs {
    type Key = Key;

    const CLOUD: Cloud = Cloud::Gcs;
    const ENDPOINT: Key = Key::BaseUrl;
    const IDENTITY: &[Key] = &[
        Key::BearerToken,
        Key::ServiceAccount,
        Key::ServiceAccountKey,
        Key::ApplicationCredentials,
    ];
    const PLAIN_KEY: Key = Key::BearerToken;
    const MULTILINE: &[Key] = &[Key::ServiceAccountKey];
    const USUAL_OPTIONS: &str =
        "application_credentials, service_account_key, bearer_token and endpoint";

    fn key(name: &str) -> Option<Key> {
        let name = if name == "endpoint" { "base_url" } else { name };
        format!("google_{name}").parse().ok().filter(|key| *key != Key::Bucket)
    }

    fn client_key(key: ClientConfigKey) -> Key {
        Key::Client(key)
    }

    /// A path too, since a key's text is easily given in its place.
    fn is_secret(key: Key) -> bool {
        Self::IDENTITY.contains(&key)
    }

    fn find_keys(settings: &mut Settings<Self>, environment: &Environment) -> Result<()> {
        if settings.is_on(Key::SkipSignature)? {
            // Never used, but with this no other source of keys is even set up.
            settings.values.insert(Key::BearerToken, "(unsigned)".into());
        }
        if settings.allows_instance || Self::IDENTITY.iter().any(|key| settings.has(*key)) {
            return Ok(());
        }
        let login = environment.get(LOGIN.0).map(|folder| Path::new(folder).join(LOGIN.1));
        let login = login.filter(|file| file.is_file()).ok_or_else(|| {
            invalid(format!(
                "no GCS keys: set GOOGLE_APPLICATION_CREDENTIALS to a key file, or run `gcloud \
                 auth application-default login`; to use this machine's service account, set the \
                 option {INSTANCE_CREDENTIALS} to true"
            ))
        })?;
        settings.values.insert(Key::ApplicationCredentials, login.to_string_lossy().into());
        Ok(())
    }

    fn build(
        &self,
        bucket: &str,
        values: impl Iterator<Item = (Key, String)>,
    ) -> object_store::Result<Stores> {
        let builder = GoogleCloudStorageBuilder::new().with_client_options(client_options());
        let store = values
            .fold(builder, |builder, (key, value)| builder.with_config(key, value))
            .with_bucket_name(bucket)
            .with_http_connector(Connector::default())
            .with_retry(no_retries())
            .build()?;
        let store = Arc::new(store);
        Ok([store.clone(), store])
    }
}
