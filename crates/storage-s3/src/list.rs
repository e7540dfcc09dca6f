//! Listings.

use lakelatch_protocol::storage::{Listed, Listing};
use object_store::aws::AmazonS3;
use object_store::list::{PaginatedListOptions, PaginatedListStore};
use object_store::path::Path as Key;
use object_store::{ListResult, ObjectStore};

use crate::failure::{Meaning, RequestFailure};
use crate::retry::retry;

/// The children of `folder` whose names start with `prefix`.
pub(crate) struct Children<'a> {
    pub(crate) folder: &'a Key,
    pub(crate) prefix: &'a str,
}

impl Children<'_> {
    /// Has the server apply the prefix, and retries each page on its own.
    pub(crate) async fn on_s3(&self, store: &AmazonS3) -> Result<Listing, RequestFailure> {
        let start = match self.folder.as_ref() {
            "" => self.prefix.to_owned(),
            folder => format!("{folder}/{}", self.prefix),
        };
        let mut options =
            PaginatedListOptions { delimiter: Some("/".into()), ..Default::default() };
        let mut listing = Listing::default();
        loop {
            let page = retry(|| store.list_paginated(Some(&start), options.clone())).await?;
            self.add(page.result, &mut listing);
            match page.page_token.filter(|token| !token.is_empty()) {
                None => break,
                same if same == options.page_token => {
                    return Err(RequestFailure::new(Meaning::NotS3, "the listing repeats a page"));
                }
                next => options.page_token = next,
            }
        }
        // A folder can end one page and begin the next.
        listing.folders.sort_unstable();
        listing.folders.dedup();
        Ok(listing)
    }

    pub(crate) async fn on_any(&self, store: &dyn ObjectStore) -> Result<Listing, RequestFailure> {
        let mut listing = Listing::default();
        self.add(retry(|| store.list_with_delimiter(Some(self.folder))).await?, &mut listing);
        Ok(listing)
    }

    fn add(&self, page: ListResult, listing: &mut Listing) {
        listing.folders.extend(page.common_prefixes.iter().filter_map(|key| self.name_of(key)));
        listing.files.extend(page.objects.iter().filter_map(|object| {
            let modified_ms = object.last_modified.timestamp_millis();
            Some(Listed::new(self.name_of(&object.location)?, modified_ms))
        }));
    }

    /// Hadoop and web consoles mark a folder with an object of the folder's own name, which is
    /// no child of it.
    fn name_of(&self, key: &Key) -> Option<String> {
        let (folder, name) = key.as_ref().rsplit_once('/').unwrap_or(("", key.as_ref()));
        (folder == self.folder.as_ref() && name.starts_with(self.prefix)).then(|| name.to_owned())
    }
}
