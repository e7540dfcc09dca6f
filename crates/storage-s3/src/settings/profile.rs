//! Keys from a profile in `~/.aws`: stored ones, single sign-on, a role, or a program's.

use std::collections::BTreeMap;

use async_trait::async_trait;
use futures::FutureExt;
use lakelatch_protocol::storage::{Result, StorageError, StorageErrorKind};
use reqsign_aws_core::{DefaultCredentialProvider, SharedConfig};
use reqsign_command_execute_tokio::TokioCommandExecute;
use reqsign_core::{Context, ErrorKind, FileRead, ProvideCredential, StaticEnv};
use reqsign_crypto_rustcrypto::RustCryptoProvider;
use reqsign_http_send_reqwest::ReqwestHttpSend;

use super::s3::EXPIRY;
use super::{Environment, SILENCE_TIMEOUT, invalid};
use crate::renewal::KeySource;

/// A profile with any of these can give keys.
const SOURCES: [&str; 5] =
    ["aws_access_key_id", "credential_process", "role_arn", "sso_session", "sso_start_url"];

pub(super) struct Profile {
    settings: reqsign_aws_core::Profile,
    context: Context,
}

/// Reads on the calling thread, since a store is set up without a runtime.
#[derive(Debug)]
struct BlockingRead;

impl FileRead for BlockingRead {
    async fn file_read(&self, path: &str) -> reqsign_core::Result<Vec<u8>> {
        Ok(std::fs::read(path)?)
    }
}

impl Profile {
    /// The profile called `name`, or else that in `AWS_PROFILE`, or else the default if it has keys.
    pub(super) fn load(name: Option<&str>, environment: &Environment) -> Result<Option<Self>> {
        let variable = |name| environment.get(name).filter(|it: &&String| !it.is_empty());
        let name = name.or(variable("AWS_PROFILE").map(String::as_str));
        let home_dir = variable("HOME").or(variable("USERPROFILE")).map(Into::into);
        // These would name another identity than the profile's.
        let others = ["AWS_ROLE_ARN", "AWS_WEB_IDENTITY_TOKEN_FILE"];
        let envs = environment.clone().into_iter().filter(|(name, _)| !others.contains(&&**name));
        let context = Context::new()
            .with_env(StaticEnv { home_dir, envs: envs.collect() })
            .with_file_read(BlockingRead);
        let config = SharedConfig::new().with_profile(name.unwrap_or("default"));
        // The parser's own message could quote a line with a key.
        let settings = config.load(&context).now_or_never().and_then(|it| it.ok());
        let settings = settings.ok_or_else(|| {
            invalid("~/.aws/config or ~/.aws/credentials cannot be read as INI text; mend it")
        })?;
        match (SOURCES.iter().any(|source| settings.get(source).is_some()), name) {
            (true, _) => Ok(Some(Self { settings, context })),
            (false, None) => Ok(None),
            (false, Some(name)) => Err(invalid(format!(
                "the AWS profile {name:?} does not exist or has no keys; `aws configure \
                 list-profiles` names the others"
            ))),
        }
    }

    /// Has a role assumed in this region.
    pub(super) fn in_region(mut self, region: &str) -> Self {
        let (home_dir, mut envs) = (self.context.home_dir(), self.context.env_vars());
        envs.insert("AWS_REGION".into(), region.into());
        self.context = self.context.with_env(StaticEnv { home_dir, envs });
        self
    }

    pub(super) fn setting(&self, name: &str) -> Option<&str> {
        self.settings.get(name)
    }

    fn failure(&self, kind: StorageErrorKind, cause: impl std::fmt::Display) -> StorageError {
        StorageError::new(kind, format!("profile {:?}: {cause}", self.settings.name()))
    }
}

#[async_trait]
impl KeySource for Profile {
    async fn options(&self) -> Result<BTreeMap<String, String>> {
        use StorageErrorKind::{Permanent, Transient};
        let client = reqwest::Client::builder().timeout(SILENCE_TIMEOUT).build();
        let client = client.map_err(|error| self.failure(Permanent, error))?;
        let context = (self.context.clone())
            .with_http_send(ReqwestHttpSend::new(client))
            .with_command_execute(TokioCommandExecute)
            .with_crypto(RustCryptoProvider::new());
        let provider = DefaultCredentialProvider::builder().with_profile(self.settings.name());
        let provider = provider.no_env().no_ecs().no_imds().build();
        let keys = provider.provide_credential(&context).await.map_err(|error| {
            // The library calls an outage of single sign-on unexpected.
            let may_pass = error.is_retryable() || error.kind() == ErrorKind::Unexpected;
            self.failure(if may_pass { Transient } else { Permanent }, error)
        })?;
        let keys = keys.ok_or_else(|| match self.setting("credential_process") {
            Some(_) => self.failure(Permanent, "its credential_process failed; run it by hand"),
            None => self.failure(Permanent, "it gave no keys"),
        })?;
        let options = [
            ("access_key_id", Some(keys.access_key_id)),
            ("secret_access_key", Some(keys.secret_access_key)),
            ("session_token", keys.session_token),
            (EXPIRY, keys.expires_in.map(|time| (time.as_second() * 1000).to_string())),
        ];
        Ok(options.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect())
    }
}
