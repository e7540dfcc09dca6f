//! The coordinator of a simulation: as faulty as the store, but it survives power loss.

use std::sync::Mutex;

use bytes::Bytes;
use lakelatch::coordinator::{ErrorKind, UpdatedActions, Version};
use lakelatch_testkit::{Faults, SimStore};
use rand::RngExt;
use rand::rngs::StdRng;

use crate::meddled::{Fate, Meddler};
use crate::support::snapshot_path;

/// Each ratified snapshot is written below this, so that the oracle meets it in its place among the
/// store's events.
pub(super) const RATIFIED: &str = "ratified/";

#[derive(Debug)]
pub(super) struct Weather {
    pub(super) store: SimStore,
    pub(super) faults: Mutex<Faults>,
    pub(super) random: Mutex<StdRng>,
}

impl Meddler for Weather {
    fn fate(&self, actions: Option<&UpdatedActions>) -> Option<Fate> {
        let (faults, mut random) = (*self.faults.lock().unwrap(), self.random.lock().unwrap());
        let share: f64 = random.random();
        let (stall, late) = match actions {
            Some(_) => (faults.stall_put, faults.land_late),
            None => (faults.stall, faults.land_late / 10.0),
        };
        Some(if random.random_bool(faults.fail_before * 3.0) {
            Fate::Refused(ErrorKind::Retryable)
        } else if random.random_bool(faults.lose_reply * 3.0) {
            Fate::ReplyLost
        } else if random.random_bool(late) {
            Fate::Late(faults.stall_max.mul_f64(share * share))
        } else if random.random_bool(stall) {
            Fate::Slow(faults.stall_max.mul_f64(share / 2.0))
        } else {
            Fate::Slow(faults.delay_max.mul_f64(share))
        })
    }

    fn ratified(&self, version: Version, content: Bytes) {
        let path = match self.store.read("schema/schema-0") {
            Some(_) => snapshot_path(version),
            None => lakelatch_delta::codec::layout::commit(version),
        };
        self.store.write(&format!("{RATIFIED}{path}"), content);
    }
}
