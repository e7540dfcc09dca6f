//! Claims on files of other writers, wherever the table keeps them: in files, or in its register.

use std::collections::BTreeSet;
use std::sync::Arc;

use lakelatch_core::Result;
use lakelatch_core::sync::gather;
use lakelatch_protocol::storage::Path;
use lakelatch_protocol::{Claim, Digest, FindRivals};

use super::Driver;

impl Driver {
    fn claims_folder(&self, file: Digest) -> String {
        format!("_lakelatch/added/{}-{file}", self.table.branch_id)
    }

    /// Records claims. Doing so again changes nothing.
    pub(crate) async fn claim(self: &Arc<Self>, own: &BTreeSet<Claim>) -> Result<()> {
        if self.has_register() {
            let claiming = self.run(|context| FindRivals::claiming(own.clone(), context));
            return Box::pin(claiming).await.map(drop);
        }
        let put = async |Claim { file, job, task }| -> Result<()> {
            let path = Path::parse(&format!("{}/{job}_{task}", self.claims_folder(file)))?;
            Ok(self.table.files.storage.put(&path, Vec::new().into()).await?)
        };
        gather(Vec::from_iter(own.iter().copied().map(put))).await.map(drop)
    }

    /// The claims of other tasks on the same files.
    pub(crate) async fn rivals(self: &Arc<Self>, own: &BTreeSet<Claim>) -> Result<BTreeSet<Claim>> {
        if self.has_register() {
            return Box::pin(self.run(|context| FindRivals::new(own.clone(), context))).await;
        }
        let lists = gather(Vec::from_iter(own.iter().map(|it| self.claims_on(it.file)))).await?;
        Ok(lists.into_iter().flatten().filter(|claim| !own.contains(claim)).collect())
    }

    async fn claims_on(&self, file: Digest) -> Result<Vec<Claim>> {
        let listing = self.table.files.list(&self.claims_folder(file), "").await?;
        let parse = |name: &str| {
            let (job, task) = name.split_once('_')?;
            Some(Claim { file, job: job.parse().ok()?, task: task.parse().ok()? })
        };
        Ok(listing.files.iter().filter_map(|it| parse(&it.name)).collect())
    }
}
