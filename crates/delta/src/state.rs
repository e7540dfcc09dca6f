//! A table as of one version: what its commits add up to.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::action::{Actions, Add, Domain, Metadata, Protocol, Remove, Transaction};
use crate::file::decode_uri;
use crate::{Error, Result};

const WEEK_MS: i64 = 7 * 86_400_000;

/// A table as of one version. Without its files, it is cheap to clone.
#[derive(Clone, Debug)]
pub struct State {
    /// What readers and writers must implement.
    pub protocol: Arc<Protocol>,
    /// Its identity, columns and properties.
    pub metadata: Arc<Metadata>,
    /// Its domains, by name.
    pub domains: BTreeMap<String, Arc<Domain>>,
    /// Its files, if they are followed.
    pub files: Option<FileSet>,
}

/// The part of a state that grows with the table.
#[derive(Clone, Debug, Default)]
pub struct FileSet {
    /// By decoded path, since writers escape different characters.
    live: BTreeMap<Arc<str>, Arc<Add>>,
    tombstones: BTreeMap<Arc<str>, Arc<Remove>>,
    transactions: BTreeMap<String, Transaction>,
}

impl State {
    /// The state that version 0 or a checkpoint holds.
    pub fn new(actions: Actions, follows_files: bool) -> Result<Self> {
        let (Some(protocol), Some(metadata)) = (actions.protocol.clone(), actions.metadata.clone())
        else {
            return Err(Error::Corrupt("it lacks the table's protocol or metadata".into()));
        };
        let files = follows_files.then(FileSet::default);
        let mut state = Self { protocol, metadata, domains: BTreeMap::new(), files };
        state.apply(actions);
        Ok(state)
    }

    /// The same state, no longer following its files.
    pub fn without_files(&self) -> Self {
        let (protocol, metadata) = (self.protocol.clone(), self.metadata.clone());
        Self { protocol, metadata, domains: self.domains.clone(), files: None }
    }

    /// Moves on by one commit.
    pub fn apply(&mut self, actions: Actions) {
        self.protocol = actions.protocol.unwrap_or_else(|| self.protocol.clone());
        self.metadata = actions.metadata.unwrap_or_else(|| self.metadata.clone());
        for domain in actions.domains {
            match domain.removed {
                true => self.domains.remove(&domain.domain),
                false => self.domains.insert(domain.domain.clone(), domain),
            };
        }
        let Some(files) = &mut self.files else { return };
        files
            .transactions
            .extend(actions.transactions.into_iter().map(|it| (it.app_id.clone(), it)));
        for remove in actions.removes {
            let path: Arc<str> = decode_uri(&remove.path).into();
            files.live.remove(&path);
            files.tombstones.insert(path, remove);
        }
        for add in actions.adds {
            let path: Arc<str> = decode_uri(&add.path).into();
            files.tombstones.remove(&path);
            files.live.insert(path, add);
        }
    }

    /// What a checkpoint of this state holds at `now_ms`, unless its files were not followed.
    pub fn to_actions(&self, now_ms: i64) -> Option<Actions> {
        let files = self.files.as_ref()?;
        // An interval that is not understood keeps them all, which is always allowed.
        let kept_ms = self.metadata.property("delta.deletedFileRetentionDuration");
        let kept_ms = kept_ms.map_or(Some(WEEK_MS), parse_interval);
        let cutoff_ms = kept_ms.map_or(i64::MIN, |kept_ms| now_ms.saturating_sub(kept_ms));
        let is_kept = |remove: &&Arc<Remove>| remove.deletion_timestamp.unwrap_or(0) >= cutoff_ms;
        Some(Actions {
            protocol: Some(self.protocol.clone()),
            metadata: Some(self.metadata.clone()),
            transactions: files.transactions.values().cloned().collect(),
            domains: self.domains.values().cloned().collect(),
            removes: files.tombstones.values().filter(is_kept).cloned().collect(),
            adds: files.live().into_iter().cloned().collect(),
            ..Actions::default()
        })
    }
}

impl FileSet {
    /// The live files, oldest first.
    ///
    /// Processes divide a version by the positions of its files, so the order depends on the files
    /// alone, and not on the checkpoint that they were read from.
    pub fn live(&self) -> Vec<&Arc<Add>> {
        let mut live: Vec<_> = self.live.iter().collect();
        live.sort_by_key(|(path, add)| (add.modification_time, path.len()));
        live.into_iter().map(|(_, add)| add).collect()
    }

    /// The live file at a path below the table.
    pub fn get(&self, path: &str) -> Option<&Arc<Add>> {
        self.live.get(path)
    }

    /// The live files that `other` lacks, in order.
    pub fn without(&self, other: &Self) -> Vec<&Arc<Add>> {
        let is_own = |add: &&Arc<Add>| other.get(&decode_uri(&add.path)).is_none();
        self.live().into_iter().filter(is_own).collect()
    }
}

/// The milliseconds of a duration such as `interval 2 days`.
pub(crate) fn parse_interval(text: &str) -> Option<i64> {
    let text = text.to_ascii_lowercase();
    let words: Vec<_> = text.split_whitespace().skip_while(|word| *word == "interval").collect();
    let [count, unit] = words[..] else { return None };
    let unit_ms = match unit.trim_end_matches('s') {
        "second" => 1000,
        "minute" => 60_000,
        "hour" => 3_600_000,
        "day" => 86_400_000,
        "week" => WEEK_MS,
        _ => return None,
    };
    i64::from(count.parse::<u32>().ok()?).checked_mul(unit_ms)
}
