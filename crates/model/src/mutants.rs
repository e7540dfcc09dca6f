//! Where each mutant is caught.

use lakelatch_protocol::Mutant;

use crate::promises::Promise::{self, L1, S1, S2, S3, S4, S5, S6};

/// The scenario that catches `mutant`, and the promise that it breaks there.
pub(crate) fn catcher(mutant: Mutant) -> (&'static str, Promise) {
    match mutant {
        Mutant::NoConfirm => ("stalled-put", S2),
        Mutant::ConfirmFirstPut => ("stalled-first-put", S2),
        Mutant::ResendPut => ("timed-out-put-and-expiry", S2),
        Mutant::UnknownIsNotCommitted => ("giving-up", S5),
        Mutant::SettledUnread => ("giving-up-unconfirmed", S5),
        Mutant::NoRereadBeforePut => ("foreign-rollback-cached-head", S6),
        Mutant::StaleAcknowledgement => ("replay-after-rollback", S2),
        Mutant::NoRereadAfterProbe => ("timed-out-put-and-expiry", S2),
        Mutant::TrustHint => ("zombie-and-cold-reader", S2),
        Mutant::NoRelist => ("expiry-during-scan", L1),
        Mutant::SingleRelist => ("zombie-and-cold-reader", S2),
        Mutant::TrustParent => ("zombie-below-foreign", S2),
        Mutant::TrustCopiedStamp => ("foreign-restore", S4),
        Mutant::MovingBound => ("crash-and-rerun", S1),
        Mutant::PublishBelowBound => ("foreign-rollback-upward", S1),
        Mutant::NoFailClosed => ("foreign-expiry", S1),
        Mutant::NoEpochFence => ("rollback", S4),
        Mutant::NoAbortFence => ("abort-and-resume", S3),
        Mutant::SecondOverwrite => ("overwrite-twice", S1),
        Mutant::NoConflictCheck => ("two-compactions", S1),
        Mutant::DuplicateInBatch => ("batch", S1),
        Mutant::FollowUnconfirmed => ("pipeline", S2),
        Mutant::IgnoreSpill => ("spill", S1),
        Mutant::CountedEpoch => ("rollback", S4),
        Mutant::RollbackKeepsLedger => ("replay-after-rollback", S2),
        Mutant::RollbackBelowFloor => ("rollback-to-foreign-at-floor", L1),
        Mutant::ExpireWithoutCommit => ("expiry-and-rollback", S3),
        Mutant::DescendingDeletes => ("stalled-put", S2),
        Mutant::TrustExpiredSnapshots => ("expiry-meets-zombie", S3),
        Mutant::IgnoreRunInName => ("abort-and-resume", S3),
        Mutant::CollectOpenSlots => ("clean-metadata", S3),
        Mutant::NoEpochRecheck => ("sweep-rollback-expiry", S3),
        Mutant::HeadById => ("clean-and-foreign-expiry", S3),
        Mutant::IgnoreTags => ("tag-and-consumer", S3),
    }
}
