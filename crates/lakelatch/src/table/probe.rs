//! Testing a user's own store or catalog.

use lakelatch_core::{Error, ErrorKind, Result};
use lakelatch_protocol::storage::{Bytes, Path, Storage};
use lakelatch_testkit::conformance;

use super::address;
use super::builder::TableBuilder;
use super::catalogued::InCatalog;

impl TableBuilder {
    /// Tries whether a store or a [catalog](Self::catalog) is safe for tables, and returns what it got wrong.
    ///
    /// Without a catalog, the address is a folder or a place in a bucket. About 1,100 files and 60 MiB
    /// are written to a new folder in it, and removed again. With a catalog, the address is a
    /// namespace, in which a table is created, raced on, and dropped again.
    pub async fn probe(mut self) -> Result<Vec<String>> {
        let name = format!("lakelatch_probe_{:08x}", self.environment.random()? as u32);
        if self.catalog.is_some() {
            self.address.push(format!(".{name}"));
        }
        match InCatalog::of(&self)? {
            Some(catalog) => catalog.probe().await,
            None if self.storage.is_some() => Err(Error::new(
                ErrorKind::Unsupported,
                "a store of your own cannot be probed; use lakelatch_testkit::conformance::run",
            )),
            None => self.probe_store(&name).await,
        }
    }

    async fn probe_store(&self, name: &str) -> Result<Vec<String>> {
        let folder = address::local_folder(&self.address);
        if let Some(folder) = folder.as_ref().filter(|it| !it.is_dir()) {
            let advice = "give one that exists, or for a namespace also its catalog";
            return Err(Error::invalid(format_args!("{folder:?} is no folder; {advice}")));
        }
        let connect = |address: &std::ffi::OsStr| {
            address::connect(address, &self.storage_options, self.fsync)
        };
        let scratch = match &folder {
            Some(folder) => folder.join(name),
            None => format!("{}/{name}", connect(&self.address)?.location()).into(),
        };
        let whole = connect(scratch.as_os_str())?;
        // Wrong keys are an error, and not the store's fault.
        whole.put(&Path::parse("begun")?, Bytes::new()).await?;

        let below = |index| {
            let mut address = scratch.clone().into_os_string();
            address.push(format!("/{index}"));
            connect(&address)
        };
        let mut breaches = conformance::breaches(below).await?;
        let removed = match folder {
            Some(_) => std::fs::remove_dir_all(&scratch).map_err(|it| it.to_string()),
            None => empty(&*whole).await.map_err(|it| it.to_string()),
        };
        breaches.extend(removed.err().map(|cause| format!("removing {scratch:?}: {cause}")));
        Ok(breaches)
    }
}

async fn empty(storage: &dyn Storage) -> Result<()> {
    let unlisted = || Error::new(ErrorKind::Storage, "its files cannot be listed");
    let files = storage.list_all().await?.ok_or_else(unlisted)?;
    let paths = files.iter().map(|file| Path::parse(&file.name));
    Ok(storage.delete_all(&paths.collect::<Result<Vec<_>, _>>()?).await?)
}
