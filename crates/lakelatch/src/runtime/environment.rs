//! The clock and the randomness of one table handle, which a simulation replaces.

use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::{SystemTime, UNIX_EPOCH};

use lakelatch_core::sync::lock;
use lakelatch_core::{Error, ErrorKind, Result};
use lakelatch_protocol::Attempt;
use rand::rngs::{StdRng, SysRng};
use rand::{Rng, SeedableRng, TryRng};

type Clock = Arc<dyn Fn() -> i64 + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Environment {
    simulated: Option<(Arc<Mutex<StdRng>>, Clock)>,
}

impl Environment {
    pub(crate) fn simulated(seed: u64, clock: Clock) -> Self {
        Self { simulated: Some((Arc::new(Mutex::new(StdRng::seed_from_u64(seed))), clock)) }
    }

    /// Milliseconds since 1970.
    pub(crate) fn now_ms(&self) -> i64 {
        match &self.simulated {
            Some((_, clock)) => clock(),
            None => SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, millis),
        }
    }

    /// Asks the system each time: a generator in memory would repeat itself after a fork.
    pub(crate) fn random(&self) -> Result<u128> {
        let mut bytes = [0; 16];
        match &self.simulated {
            Some((generator, _)) => lock(generator).fill_bytes(&mut bytes),
            None => SysRng.try_fill_bytes(&mut bytes).map_err(|cause| {
                Error::new(
                    ErrorKind::Storage,
                    format_args!("the system gives no randomness: {cause}"),
                )
            })?,
        }
        Ok(u128::from_le_bytes(bytes))
    }

    /// A new attempt at a task.
    pub(crate) fn attempt(&self) -> Result<Attempt> {
        Ok(Attempt(self.random()? as u64))
    }
}

impl fmt::Debug for Environment {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(if self.simulated.is_some() { "Simulated" } else { "System" })
    }
}

pub(crate) fn millis(duration: std::time::Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}
