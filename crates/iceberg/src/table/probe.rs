//! Trying whether a catalog keeps the promises that commits rest on, with a table made for that.

use std::sync::Arc;

use futures::future::join_all;
use lakelatch_catalog::Catalog;
use lakelatch_core::types::parse_fields;
use lakelatch_core::{ChangeSet, Error, ErrorKind, Options, Result, TableSpec};
use lakelatch_format::{CatalogProvider, Catalogued, Creation, Snapshots, Swap, Swaps};
use lakelatch_protocol::storage::Path;
use lakelatch_protocol::{Change, Draft, LogEntry, Operation, SnapshotId, Stamp};

use super::entry::{is_stamped, kept_in, snapshot_id};
use super::{Iceberg, IcebergTable};

/// A catalog that is known to lose commits does so in about half of such races.
const RACES: usize = 20;
const RIVALS: usize = 4;

/// What the catalog got wrong. The table is created, and dropped with its files.
pub(super) async fn run(catalogued: &Catalogued) -> Result<Vec<String>> {
    let table = TableSpec { fields: parse_fields("id BIGINT")?, ..TableSpec::default() };
    let ((uuid, now_ms), handle_options) = ((catalogued.now)()?, &Options::default());
    let creation = Creation { table: &table, handle_options, uuid, now_ms };
    if !CatalogProvider::create(&Iceberg, catalogued, creation).await? {
        return Err(Error::new(
            ErrorKind::AlreadyExists,
            format_args!("{catalogued:?} exists; try again"),
        ));
    }
    let tried = open_and_try(catalogued).await;
    match &catalogued.catalog {
        Catalog::Pointers(catalog) => catalog.remove(&catalogued.name).await?,
        Catalog::Service(catalog) => catalog.remove(&catalogued.name).await?,
    }
    let (table, faults) = tried?;
    let files = &table.versions.files;
    let written = files.list("metadata", "").await?.files.into_iter();
    let written = written.map(|file| Path::parse(&format!("metadata/{}", file.name)));
    files.storage.delete_all(&written.collect::<Result<Vec<_>, _>>()?).await?;
    faults
}

async fn open_and_try(catalogued: &Catalogued) -> Result<(IcebergTable, Result<Vec<String>>)> {
    let mut rivals = Vec::new();
    for _ in 0..RIVALS {
        let lost =
            || Error::new(ErrorKind::NotFound, "the catalog has lost a table that it created");
        rivals.push(IcebergTable::open(catalogued, &Options::default()).await?.ok_or_else(lost)?);
    }
    let faults = try_all(&rivals).await;
    Ok((rivals.swap_remove(0), faults))
}

async fn try_all(rivals: &[IcebergTable]) -> Result<Vec<String>> {
    let (table, mut faults) = (&rivals[0], Vec::new());
    let first = commit(table, None, 1).await?;
    let second = commit(table, Some(&first), 2).await?;
    let shown = &table.versions.load().await?.metadata;
    if !shown.main().is_some_and(is_stamped) || kept_in(shown)?.is_none_or(|(id, _)| id != 2) {
        faults.push("it drops what a commit stores in a summary or in a property".into());
    }
    for (parent, id, fault) in [
        (&first, 3, "it takes a commit on a snapshot that is no longer the latest"),
        (&second, 2, "it takes a commit whose sequence number has been used"),
    ] {
        if matches!(table.swap(&stage(table, Some(parent), id).await?).await?, Swap::Made) {
            faults.push(fault.into());
        }
    }
    let mut lost = 0;
    for _ in 0..RACES {
        let (ancestry, mut entries) = (table.load(None).await?, Vec::new());
        for rival in rivals {
            entries.push(stage(rival, ancestry.top.as_ref(), ancestry.counter + 1).await?);
        }
        let swaps = join_all(rivals.iter().zip(&entries).map(|(it, entry)| it.swap(entry))).await;
        let head = table.versions.load().await?.metadata.current_snapshot_id;
        for (swap, entry) in swaps.into_iter().zip(entries) {
            lost +=
                usize::from(matches!(swap?, Swap::Made) && head != Some(snapshot_id(entry.uuid())));
        }
    }
    if lost > 0 {
        faults.push(format!("in {RACES} races it lost {lost} commits that it had acknowledged"));
    }
    Ok(faults)
}

async fn stage(
    table: &IcebergTable,
    parent: Option<&LogEntry>,
    id: SnapshotId,
) -> Result<LogEntry> {
    let (uuid, now_ms) = table.versions.now()?;
    let stamp = Stamp {
        uuid,
        parent: parent.map(LogEntry::uuid),
        operation: Operation::Append,
        state: Arc::default(),
        last_foreign: None,
        tally: None,
    };
    let (parent, nodes) = (parent.cloned(), Default::default());
    let draft = Draft { parent, id, stamp, change: Change::None, nodes };
    Ok(table.stage(&draft, ChangeSet::default(), now_ms).await?)
}

async fn commit(
    table: &IcebergTable,
    parent: Option<&LogEntry>,
    id: SnapshotId,
) -> Result<LogEntry> {
    let entry = stage(table, parent, id).await?;
    match table.swap(&entry).await? {
        Swap::Made => Ok(entry),
        Swap::Unknown(error) => Err(error),
        Swap::Lost | Swap::Contested => {
            Err(Error::new(ErrorKind::Storage, "the catalog refuses a commit that had no rival"))
        }
    }
}
