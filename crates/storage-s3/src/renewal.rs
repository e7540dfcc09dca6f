//! Keys that expire while the store is in use, such as those of a catalog or of single sign-on.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use lakelatch_protocol::storage::{Result, StorageError};
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;

use crate::settings::keys_among;

/// How often keys that name no expiry are renewed.
const INTERVAL_DEFAULT: Duration = Duration::from_secs(300);
const INTERVAL_MIN: Duration = Duration::from_secs(1);

/// Where a store gets new keys.
#[doc(hidden)]
#[async_trait]
pub trait KeySource: Send + Sync + 'static {
    /// The store's options as they are now. Only the keys and `keys_expire_at_ms` are taken.
    async fn options(&self) -> Result<BTreeMap<String, String>>;
}

#[derive(Clone)]
pub(crate) struct Keys {
    pub(crate) credential: Arc<AwsCredential>,
    pub(crate) expiry: Option<SystemTime>,
}

impl Keys {
    fn is_valid(&self) -> bool {
        self.expiry.is_none_or(|expiry| SystemTime::now() < expiry)
    }

    /// When half of what is left of their life will be over.
    fn next_renewal(&self) -> SystemTime {
        let now = SystemTime::now();
        let half = |expiry: SystemTime| expiry.duration_since(now).unwrap_or_default() / 2;
        now + self.expiry.map_or(INTERVAL_DEFAULT, half).max(INTERVAL_MIN)
    }
}

/// The keys have expired, and this is why there are no others.
#[derive(Debug)]
pub(crate) struct NotRenewed(pub(crate) StorageError);

impl fmt::Display for NotRenewed {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl std::error::Error for NotRenewed {}

pub(crate) struct RenewedKeys {
    source: Arc<dyn KeySource>,
    /// The keys, and when to renew them.
    held: Mutex<(Keys, SystemTime)>,
    renewing: tokio::sync::Mutex<()>,
}

impl RenewedKeys {
    pub(crate) fn new(keys: Keys, source: Arc<dyn KeySource>) -> Self {
        let due = if keys.is_valid() { keys.next_renewal() } else { SystemTime::UNIX_EPOCH };
        Self { source, held: Mutex::new((keys, due)), renewing: tokio::sync::Mutex::default() }
    }

    /// The first request fetches them.
    #[cfg(feature = "aws-profiles")]
    pub(crate) fn fetched_from(source: Arc<dyn KeySource>) -> Self {
        let none = AwsCredential { key_id: String::new(), secret_key: String::new(), token: None };
        Self::new(Keys { credential: Arc::new(none), expiry: Some(SystemTime::UNIX_EPOCH) }, source)
    }

    fn held(&self) -> MutexGuard<'_, (Keys, SystemTime)> {
        self.held.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// One caller renews. The others go on with the old keys for as long as those are valid, and so
    /// do all if the source is down.
    async fn current(&self) -> Result<Keys> {
        let _turn = match self.renewing.try_lock() {
            Ok(turn) => turn,
            Err(_) => {
                let keys = self.held().0.clone();
                if keys.is_valid() {
                    return Ok(keys);
                }
                self.renewing.lock().await
            }
        };
        let (old, due) = self.held().clone();
        if SystemTime::now() < due {
            return Ok(old);
        }
        let keys = match self.source.options().await.and_then(|it| keys_among(&it)) {
            Ok(keys) => keys,
            Err(error) if old.is_valid() => {
                tracing::warn!(%error, "the store's keys could not be renewed yet");
                old
            }
            Err(error) => return Err(error),
        };
        *self.held() = (keys.clone(), keys.next_renewal());
        Ok(keys)
    }
}

#[async_trait]
impl CredentialProvider for RenewedKeys {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        self.current().await.map(|keys| keys.credential).map_err(|error| {
            object_store::Error::Generic { store: "S3", source: Box::new(NotRenewed(error)) }
        })
    }
}

impl fmt::Debug for RenewedKeys {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("RenewedKeys")
    }
}
