//! The settings of Azure Blob Storage.

use std::sync::Arc;

use lakelatch_protocol::storage::Result;
use object_store::ClientConfigKey;
use object_store::azure::{AzureConfigKey as Key, MicrosoftAzureBuilder};

use super::{
    Dialect, Environment, INSTANCE_CREDENTIALS, Settings, Stores, client_options, invalid,
    no_retries,
};
use crate::address::Cloud;
use crate::connector::Connector;

/// Each of these is a whole way to log in that asks no metadata service.
const LOGINS: [&[Key]; 6] = [
    &[Key::AccessKey],
    &[Key::SasKey],
    &[Key::Token],
    &[Key::ClientId, Key::AuthorityId, Key::ClientSecret],
    &[Key::ClientId, Key::AuthorityId, Key::FederatedTokenFile],
    &[
        Key::FabricTokenServiceUrl,
        Key::FabricWorkloadHost,
        Key::FabricSessionToken,
        Key::FabricClusterIdentifier,
    ],
];

pub(super) struct Azure {
    /// Whether the address does.
    pub(super) names_account: bool,
}

impl Dialect for Azure {
    type Key = Key;

    const CLOUD: Cloud = Cloud::Azure;
    const ENDPOINT: Key = Key::Endpoint;
    const IDENTITY: &[Key] = &[
        Key::AccessKey,
        Key::SasKey,
        Key::Token,
        Key::ClientSecret,
        Key::FederatedTokenFile,
        Key::UseAzureCli,
    ];
    const PLAIN_KEY: Key = Key::AccessKey;
    const IN_HOST: &[Key] = &[Key::AccountName];
    const REQUIRED: &[Key] = &[Key::AccountName];
    const USUAL_OPTIONS: &str =
        "account_name, account_key, sas_token, client_id, client_secret, tenant_id and endpoint";

    fn key(name: &str) -> Option<Key> {
        // The first two are the names that Azure's own command reads.
        let key = match name {
            "storage_account" => Some(Key::AccountName),
            "storage_key" => Some(Key::AccessKey),
            _ => format!("azure_{name}").parse().or_else(|_| name.parse()).ok(),
        };
        key.filter(|key| *key != Key::ContainerName)
    }

    fn client_key(key: ClientConfigKey) -> Key {
        Key::Client(key)
    }

    fn is_secret(key: Key) -> bool {
        use Key::{AccessKey, ClientSecret, EncryptionKey, FabricSessionToken, SasKey, Token};
        matches!(
            key,
            AccessKey | ClientSecret | EncryptionKey | FabricSessionToken | SasKey | Token
        )
    }

    fn find_keys(settings: &mut Settings<Self>, environment: &Environment) -> Result<()> {
        if settings.is_on(Key::UseEmulator)? {
            return Ok(());
        }
        if !settings.dialect.names_account && !settings.has(Key::AccountName) {
            return Err(invalid(
                "no Azure account: set AZURE_STORAGE_ACCOUNT_NAME or the option account_name, or \
                 write the address as abfss://container@account.dfs.core.windows.net/prefix",
            ));
        }
        if settings.is_on(Key::SkipSignature)? {
            // Never used, but with this no other source of keys is even set up.
            settings.values.insert(Key::Token, "(unsigned)".into());
        }
        if settings.allows_instance {
            // App Service and Functions have theirs at an address of its own.
            if let Some(endpoint) = environment.get("IDENTITY_ENDPOINT") {
                settings.values.entry(Key::MsiEndpoint).or_insert_with(|| endpoint.clone());
            }
            return Ok(());
        }
        let can_log_in = LOGINS.iter().any(|keys| keys.iter().all(|key| settings.has(*key)))
            || settings.is_on(Key::UseAzureCli)?;
        let kind = settings.values.get(&Key::CredentialType);
        if can_log_in && kind.is_none_or(|kind| !kind.to_ascii_lowercase().contains("managed")) {
            return Ok(());
        }
        Err(invalid(format!(
            "no Azure keys: set AZURE_STORAGE_ACCOUNT_KEY, or AZURE_STORAGE_SAS_TOKEN, or \
             AZURE_CLIENT_ID with AZURE_CLIENT_SECRET and AZURE_TENANT_ID; after `az login`, set \
             the option use_azure_cli to true; to use this machine's managed identity, set the \
             option {INSTANCE_CREDENTIALS} to true"
        )))
    }

    fn build(
        &self,
        bucket: &str,
        values: impl Iterator<Item = (Key, String)>,
    ) -> object_store::Result<Stores> {
        let builder = MicrosoftAzureBuilder::new().with_client_options(client_options());
        let store = values
            .fold(builder, |builder, (key, value)| builder.with_config(key, value))
            .with_url(format!("az://{bucket}"))
            .with_http_connector(Connector::default())
            .with_retry(no_retries())
            .build()?;
        let store = Arc::new(store);
        Ok([store.clone(), store])
    }
}
