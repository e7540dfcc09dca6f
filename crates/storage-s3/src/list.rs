//! Listings.

use futures::TryStreamExt;
use lakelatch_protocol::storage::{Listed, Listing};
use object_store::list::PaginatedListOptions;
use object_store::path::Path as Key;
use object_store::{ListResult, ObjectMeta, ObjectStore};

use crate::address::Cloud;
use crate::failure::{Meaning, RequestFailure};
use crate::settings::CloudStore;
use crate::store::Shared;

/// What is listed in `folder`.
#[derive(Clone, Copy)]
pub(crate) struct Query<'a> {
    pub(crate) folder: &'a Key,
    /// Names start with this.
    pub(crate) prefix: &'a str,
    /// Names sort after this.
    pub(crate) after: &'a str,
    /// Whether files at any depth count, by their paths from the folder.
    pub(crate) is_deep: bool,
}

impl<'a> Query<'a> {
    pub(crate) fn children(folder: &'a Key) -> Self {
        Self { folder, prefix: "", after: "", is_deep: false }
    }

    pub(crate) async fn run(self, shared: &Shared) -> Result<Listing, RequestFailure> {
        match &shared.cloud {
            Some((cloud, store)) => self.in_pages(*cloud, &**store, shared).await,
            None => self.on_any(&*shared.store, shared).await,
        }
    }

    fn key(self, name: &str) -> String {
        match self.folder.as_ref() {
            "" => name.to_owned(),
            folder => format!("{folder}/{name}"),
        }
    }

    /// Has the server narrow the listing, and retries each page on its own.
    async fn in_pages(
        self,
        cloud: Cloud,
        store: &dyn CloudStore,
        shared: &Shared,
    ) -> Result<Listing, RequestFailure> {
        // A directory bucket takes only whole folders, and keeps no order.
        let asked = if shared.is_directory_bucket { Self::children(self.folder) } else { self };
        let (mut start, mut listing) = (self.key(asked.prefix), Listing::default());
        // The client of Azure leaves out a file whose name is the whole prefix.
        if cloud == Cloud::Azure && !asked.prefix.is_empty() {
            start.pop();
        }
        let mut options = PaginatedListOptions {
            delimiter: (!self.is_deep).then(|| "/".into()),
            offset: (!asked.after.is_empty()).then(|| self.key(asked.after)),
            ..Default::default()
        };
        loop {
            let page = shared
                .patience
                .retry(|| store.list_paginated(Some(&start), options.clone()))
                .await?;
            self.add(page.result, &mut listing);
            match page.page_token.filter(|token| !token.is_empty()) {
                None => break,
                same if same == options.page_token => {
                    return Err(RequestFailure::new(
                        Meaning::NoStore,
                        "the listing repeats a page",
                    ));
                }
                next => options.page_token = next,
            }
        }
        // A folder can end one page and begin the next.
        listing.folders.sort_unstable();
        listing.folders.dedup();
        Ok(listing)
    }

    async fn on_any(
        self,
        store: &dyn ObjectStore,
        shared: &Shared,
    ) -> Result<Listing, RequestFailure> {
        let (mut listing, folder) = (Listing::default(), Some(self.folder));
        if self.is_deep {
            let objects: Vec<_> =
                shared.patience.retry(|| store.list(folder).try_collect()).await?;
            listing.files.extend(objects.iter().filter_map(|object| self.file(object)));
        } else {
            self.add(
                shared.patience.retry(|| store.list_with_delimiter(folder)).await?,
                &mut listing,
            );
        }
        Ok(listing)
    }

    fn add(self, page: ListResult, listing: &mut Listing) {
        listing.folders.extend(page.common_prefixes.iter().filter_map(|key| self.name_of(key)));
        listing.files.extend(page.objects.iter().filter_map(|object| self.file(object)));
    }

    fn file(self, object: &ObjectMeta) -> Option<Listed> {
        let (name, time) = (self.name_of(&object.location)?, object.last_modified);
        Some(Listed::new(name, time.timestamp_millis()).with_size(object.size))
    }

    /// Hadoop and web consoles mark a folder with an object of the folder's own name, which is
    /// no child of it.
    fn name_of(self, key: &Key) -> Option<String> {
        let name = key.as_ref().strip_prefix(&self.key(""))?;
        let is_wanted = name.starts_with(self.prefix) && name > self.after;
        (is_wanted && (self.is_deep || !name.contains('/'))).then(|| name.to_owned())
    }
}
