//! A commit's requests while another process leads.

use std::sync::atomic::Ordering::Relaxed;

use futures::future::try_join_all;
use lakelatch_core::Result;
use lakelatch_core::sync::lock;
use lakelatch_protocol::{Notice, Offer, SnapshotId, Uuid};
use tokio::time::Instant;

use super::{Call, GroupFiles};

impl Call<'_> {
    fn known_id(&self) -> SnapshotId {
        self.driver.known_view().map_or(0, |view| view.id())
    }

    /// A batch whose files cannot all be stored finds none, and learns why when it is staged.
    pub(super) async fn find_leader(&self, has_lost: bool) -> Option<SnapshotId> {
        let (began, sent) =
            (Instant::now(), try_join_all(self.groups.iter().map(GroupFiles::sent)));
        let (head, sent) =
            futures::join!(self.driver.board.find_leader(has_lost, self.known_id()), sent);
        // This is no part of a try, whose length says how long a turn must be.
        *lock(&self.tried_at) += began.elapsed();
        head.filter(|_| sent.is_ok())
    }

    pub(super) async fn offer(&self, offer: &Offer) -> Result<()> {
        // The leader may put other files in the place of those of a keyed table.
        if !self.driver.table.schemas.current().primary_keys().is_empty() {
            self.groups.iter().for_each(|group| group.is_rewritten.store(true, Relaxed));
        }
        self.driver.put_offer(offer, self.groups).await
    }

    pub(super) async fn await_notice(&self, offer: Uuid) -> Option<Notice> {
        let notice = self.driver.board.await_notice(offer, self.known_id()).await;
        // A process that has taken over finds its own offer in the inbox.
        if notice.is_none() && self.driver.board.term().is_none() {
            self.driver.remove_offers(&[offer]).await;
        }
        *lock(&self.tried_at) = Instant::now();
        notice
    }
}
