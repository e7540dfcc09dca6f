//! Which input file each task key of a load's job stands for.
//!
//! A receipt has only a key, which cannot tell two files of one name from one file under two. So a
//! run *claims* its keys before it writes. A job's claims are a row of slots that are created with
//! put-if-absent and never deleted. A run that loses a slot reads it and chooses again, so runs
//! that race agree on every file's key.

use std::collections::BTreeMap;

use lakelatch_core::sync::{REQUESTS_MAX, gather};
use lakelatch_core::{Error, ErrorKind, Result};
use lakelatch_format::{Files, LIST_SIZE_MAX};
use lakelatch_protocol::stored::DecodeError;
use serde::{Deserialize, Serialize};

use crate::write::job::Job;

const FOLDER: &str = "_lakelatch/claims";
const VERSION: u64 = 1;

/// An input file, and the task key that it has in a job.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct KeyClaim {
    /// The task key.
    pub key: String,
    /// The key that its arguments gave it, which another file may have had already.
    pub name: String,
    /// Its path, as the arguments spelled it.
    pub path: String,
    /// Its absolute path, without links.
    pub real_path: String,
    /// Its inode, size and time of change, which a rename keeps.
    pub inode: Option<String>,
    /// Its size in bytes. Lakelatch 0.1.0 stored none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub size: Option<u64>,
    /// The values of the `column=value` folders above it.
    pub folders: BTreeMap<String, String>,
}

#[derive(Serialize, Deserialize)]
struct Slot {
    version: u64,
    #[serde(default)]
    claims: serde_json::Value,
}

/// The claims of a job, as far as they have been read.
#[derive(Debug)]
pub struct KeyClaims {
    files: Files,
    prefix: String,
    slots: usize,
    claims: Vec<KeyClaim>,
}

impl KeyClaims {
    /// Reads all that the job's runs have claimed.
    pub async fn read(job: &Job) -> Result<Self> {
        let files = job.table().driver().table.files.clone();

        let prefix = format!("{FOLDER}/{}-", job.run().job);
        let mut claims = Self { files, prefix, slots: 0, claims: Vec::new() };
        claims.catch_up().await?;
        Ok(claims)
    }

    /// The claims, oldest first.
    pub fn all(&self) -> &[KeyClaim] {
        &self.claims
    }

    /// Stores more claims. If another run was first, it reads that run's instead, and gives false.
    pub async fn add(&mut self, claims: &[KeyClaim]) -> Result<bool> {
        let slot = serde_json::json!({"version": VERSION, "claims": claims}).to_string();
        let is_own = self.files.create_once(&self.path(self.slots), slot.into()).await?;
        if is_own {
            self.slots += 1;
            self.claims.extend_from_slice(claims);
        } else {
            self.catch_up().await?;
        }
        Ok(is_own)
    }

    fn path(&self, slot: usize) -> String {
        format!("{}{slot}", self.prefix)
    }

    async fn catch_up(&mut self) -> Result<()> {
        let known = self.slots;
        'slots: loop {
            let ahead = self.slots..self.slots + self.slots.clamp(1, REQUESTS_MAX);
            for slot in gather(ahead.map(|slot| read_slot(&self.files, self.path(slot)))).await? {
                let Some(claims) = slot else { break 'slots };
                self.claims.extend(claims);
                self.slots += 1;
            }
        }
        if self.slots > known {
            self.files.fsync(FOLDER).await?;
        }
        Ok(())
    }

    /// Reads the claims of all of a table's jobs, and gives the fault of each damaged file.
    pub(crate) async fn check(files: &Files) -> Result<Vec<Error>> {
        let listing = files.list(FOLDER, "").await?;
        let paths = listing.files.iter().map(|file| format!("{FOLDER}/{}", file.name));
        let faults = paths.map(|path| async move {
            match read_slot(files, path).await {
                Err(error) if error.kind() != ErrorKind::Corrupt => Err(error),
                read => Ok(read.err()),
            }
        });
        Ok(gather(faults).await?.into_iter().flatten().collect())
    }
}

async fn read_slot(files: &Files, path: String) -> Result<Option<Vec<KeyClaim>>> {
    let Some(bytes) = files.read(&path, LIST_SIZE_MAX).await? else { return Ok(None) };
    let decode = || match serde_json::from_slice(&bytes)? {
        Slot { version: VERSION, claims } => Ok(serde_json::from_value(claims)?),
        Slot { version, .. } => Err(DecodeError::Newer(version)),
    };
    decode().map(Some).map_err(|error| Error::unreadable(files.name(&path), error))
}
