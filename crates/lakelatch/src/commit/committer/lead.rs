//! A leader's work for other processes: their offers join its queue, and notices answer them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use lakelatch_protocol::{Notice, View};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::Committer;
use crate::driver::{Intake, TICK, Term};

/// A leader resigns once nobody has offered anything for this long.
const IDLE_MAX: Duration = Duration::from_secs(1);
/// It also does so this long after its own last commit.
const LINGER_MAX: Duration = Duration::from_secs(2);
/// How many of its intakes may await their notice. More would only make each smaller.
const ROUNDS_MAX: usize = 3;

/// Serves the inbox until the term ends.
pub(super) async fn lead(committer: Arc<Committer>, term: Term) {
    futures::join!(committer.driver.call_followers(), serve(&committer, term));
    committer.driver.board.resign(term).await;
}

async fn serve(committer: &Arc<Committer>, term: Term) {
    let driver = &committer.driver;
    let (mut taken, mut rounds, mut busy_at) = (BTreeSet::new(), JoinSet::new(), Instant::now());
    while driver.board.renew(term)
        && busy_at.elapsed() < IDLE_MAX
        && committer.rhythm.idle_for() < LINGER_MAX
    {
        let began = Instant::now();
        let intake = driver.take_in_offers(&mut taken).await;
        match intake.inspect_err(|error| tracing::debug!(%error, "the inbox was not listed")) {
            Ok(intake) if !intake.offers.is_empty() => {
                committer.rhythm.note_offers(intake.offers.len());
                rounds.spawn(answer(committer.clone(), term, intake, began));
                if rounds.len() >= ROUNDS_MAX {
                    rounds.join_next().await;
                }
                busy_at = Instant::now();
            }
            _ => {
                if rounds.is_empty() {
                    committer.rhythm.note_offers(0);
                } else {
                    busy_at = Instant::now();
                }
                sleep(TICK.max(busy_at.elapsed() / 8)).await;
            }
        }
        while rounds.try_join_next().is_some() {}
    }
    while rounds.join_next().await.is_some() {}
}

/// Commits the guests that were found from `began` on, and tells their owners where to look.
async fn answer(committer: Arc<Committer>, term: Term, intake: Intake, began: Instant) {
    let (driver, Intake { offers, guests }) = (&committer.driver, intake);
    let replies = join_all(guests.into_iter().map(|guest| committer.submit(guest))).await;
    let view = match replies.into_iter().flatten().filter_map(|it| it.1).max_by_key(View::id) {
        _ if driver.board.term() != Some(term) => None,
        None => driver.view().await.ok(),
        view => view,
    };
    let Some(notice) = view.and_then(|view| Notice::new(offers.clone(), &view)) else { return };
    if driver.board.post(term, notice, began.elapsed()).await {
        let driver = driver.clone();
        tokio::spawn(async move { driver.remove_offers(&offers).await });
    }
}
