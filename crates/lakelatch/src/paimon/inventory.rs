//! Listing the files that Lakelatch wrote for one branch.

use lakelatch_paimon::layout::MANIFEST_DIRECTORY;
use lakelatch_protocol::storage::Path;
use lakelatch_protocol::stored::LEDGER_FOLDER;
use lakelatch_protocol::{File, JobId, Origin, Owner};

use super::{DATA_PREFIX, Paimon};
use crate::error::Result;
use crate::files::gather;

/// An append table has one bucket in each partition.
const BUCKET: &str = "bucket-0";

impl Paimon {
    /// The data files of one job, or else every file that carries a mark.
    pub(crate) async fn inventory(&self, job: Option<JobId>) -> Result<Vec<File>> {
        let mark = job.map(|job| Owner::job_mark(self.lineage, job)).unwrap_or_default();
        let mut places = Vec::new();
        for partition in self.partition_folders().await? {
            places.push((partition.join(BUCKET)?, format!("{DATA_PREFIX}{mark}")));
        }
        if job.is_none() {
            for folder in [MANIFEST_DIRECTORY, LEDGER_FOLDER, Path::SCRATCH] {
                places.push((Path::parse(folder)?, String::new()));
            }
        }
        let listings =
            places.iter().map(|(folder, prefix)| self.files.list(folder.as_str(), prefix));
        let mut files = Vec::new();
        for ((folder, _), listing) in places.iter().zip(gather(listings).await?) {
            for listed in listing.files {
                // A name that is no plain path is not one of ours.
                let Ok(path) = folder.join(&listed.name) else { continue };
                let origin = Origin::of(&path, self.lineage);
                if origin != Origin::Other {
                    files.push(File { path, origin, modified_ms: listed.modified_ms });
                }
            }
        }
        Ok(files)
    }

    async fn partition_folders(&self) -> Result<Vec<Path>> {
        let mut level = vec![Path::root()];
        for _ in self.partitioner.names() {
            let listings =
                gather(level.iter().map(|folder| self.files.list(folder.as_str(), ""))).await?;
            let children = level.iter().zip(&listings).flat_map(|(folder, listing)| {
                let names = listing.folders.iter().filter(|name| name.contains('='));
                names.filter_map(|name| folder.join(name).ok())
            });
            level = children.collect();
        }
        Ok(level)
    }
}
