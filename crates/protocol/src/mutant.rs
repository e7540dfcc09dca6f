//! Switches that each remove one defence, so that the model can show that it is needed.
//!
//! Without the `mutants` feature, `mutant!` is the constant `false`.

#[cfg(not(feature = "mutants"))]
macro_rules! mutant {
    ($name:ident) => {
        false
    };
}

#[cfg(feature = "mutants")]
macro_rules! mutant {
    ($name:ident) => {
        $crate::Mutant::$name.is_selected()
    };
}

#[cfg(feature = "mutants")]
macro_rules! mutants {
    ($($(#[doc = $text:literal])+ $name:ident,)+) => {
        /// The protocol with one defence removed.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Mutant {
            $($(#[doc = $text])+ $name,)+
        }

        impl Mutant {
            /// Every mutant.
            pub const ALL: &[Self] = &[$(Self::$name),+];

            /// What the mutant does wrong.
            pub fn describe(self) -> &'static str {
                match self {
                    $(Self::$name => concat!($($text),+).trim_ascii_start(),)+
                }
            }
        }
    };
}

#[cfg(feature = "mutants")]
mutants! {
    /// Takes a created snapshot as committed without reading its parent again.
    NoConfirm,
    /// Takes the first snapshot of a table as committed, though it has no parent to read.
    ConfirmFirstPut,
    /// Sends a snapshot's put again after it got no answer.
    ResendPut,
    /// Reports a put that got no answer as not committed.
    UnknownIsNotCommitted,
    /// Reports a task as not committed after a view whose ledger could not be read.
    GivenUpUnread,
    /// Publishes on a cached head without reading it again first.
    NoRereadBeforePut,
    /// Acknowledges a replay from a cached head.
    StaleAcknowledgement,
    /// Ends a warm view without reading the known snapshot again.
    NoRereadAfterProbe,
    /// Believes the snapshot that the hint names without reading its parent.
    TrustHint,
    /// Ends a cold view without listing again.
    NoRelist,
    /// Ends a cold view after one more listing instead of two.
    SingleRelist,
    /// Steps down from a foreign snapshot without comparing files.
    TrustParent,
    /// Believes a stamp that another tool copied.
    TrustCopiedStamp,
    /// Takes a new bound for each run of a named job.
    MovingBound,
    /// Publishes at an id that is not above the job's bound.
    PublishBelowBound,
    /// Publishes although the ledger does not reach back to the job's bound.
    NoFailClosed,
    /// Publishes for a run that began before a rollback.
    NoEpochFence,
    /// Publishes for a run that began before an abort.
    NoAbortFence,
    /// Publishes the files of a fenced run, because a later run commits them.
    IgnoreWritingRun,
    /// Tells a fenced run that a later run's task will never be committed.
    FinalForWritingRun,
    /// Lets a job overwrite a second time, with other tasks.
    SecondOverwrite,
    /// Publishes a compaction whose inputs are no longer live.
    NoConflictCheck,
    /// Publishes two attempts of one task in one batch.
    DuplicateInBatch,
    /// Puts a batch on top of the previous one before that is confirmed.
    PutOnUnconfirmed,
    /// Takes a spilled node that is not at hand as empty.
    IgnoreSpill,
    /// Counts rollbacks instead of taking the epoch from the snapshot id.
    CountedEpoch,
    /// Keeps the head's ledger in a rollback.
    RollbackKeepsLedger,
    /// Rolls back to a snapshot whose scan went below the floor.
    RollbackBelowFloor,
    /// Expires without publishing the new floor.
    ExpireWithoutCommit,
    /// Deletes expired snapshots from the top down.
    DescendingDeletes,
    /// Takes every file of an expired snapshot as once committed.
    TrustExpiredSnapshots,
    /// Takes all files of an aborted job as fenced, whichever run wrote them.
    IgnoreRunInName,
    /// Collects metadata staged for an id that is still free.
    CollectOpenSlots,
    /// Deletes without checking for a rollback during the search for references.
    NoEpochRecheck,
    /// Reads the head's references by id, so that they are missed if it expires.
    HeadById,
    /// Looks for a task's files only in the oldest snapshot, although they entered in a later one.
    IgnoreEntering,
    /// Takes a file that the floor lacks for gone, although a rollback has brought it back.
    IgnoreOwnRestore,
    /// Takes a file that the floor lacks for gone, although another tool has restored it.
    IgnoreForeignRestore,
    /// Asks a zombie what the snapshots above it hold.
    TrustSpanEnd,
    /// Deletes files that only a tag or a branch references.
    IgnoreTags,
    /// Takes a file of ours under another spelling of its folder for another file.
    CompareFolders,
    /// Reports a task as absent although the ledger does not reach back to the job's bound.
    TrustAbsence,
    /// Commits a one-off job whose receipt may have been dropped.
    IgnoreHorizon,
    /// Writes a closed job again, although one of its puts lies behind the horizon.
    RestartBehindHorizon,
    /// Drops an idle job's receipts, and leaves nothing in their place.
    NoTombstone,
    /// Forgets a job whose snapshots are still retained.
    ForgetRetained,
    /// Takes a file whose receipt was dropped for one that was never committed.
    IgnoreDroppedReceipt,
    /// Fails a whole batch because the format rejects one of its groups.
    RejectBatch,
    /// Compares a merge with one head, and publishes it on a later one.
    CheckOnce,
    /// Publishes a merge although a row with one of its keys was added.
    IgnoreNewKeys,
    /// Publishes a merge although a file with matched rows is gone.
    MergeOverRemoval,
    /// Publishes a merge although a column that it read has new values.
    MergeOverPatch,
    /// Publishes a compaction although its rows have new values.
    CompactOverPatch,
    /// Rebases a merge over the deletion of a row that it matched.
    MergeOverMarks,
    /// Commits a key to the bucket that its writer chose, whichever it has by then.
    TrustWrittenBucket,
    /// Deletes entries that a later one cannot be read without.
    NoCheckpoint,
    /// Gives up the ledger although a checkpoint carries it.
    IgnoreCarried,
    /// Puts a snapshot on the store although the table has a coordinator.
    BypassCoordinator,
    /// Takes the highest snapshot on the store as the head of a coordinated table.
    ViewStoreAlone,
    /// Takes a coordinator that holds no commit to have ratified none.
    IgnoreLatest,
    /// Takes a release as the head without looking at the store.
    StopAtRelease,
    /// Lets a release that stands vouch for what is above it.
    TrustRelease,
    /// Puts a snapshot on top of a release that is not backfilled.
    PutOnPendingRelease,
    /// Backfills from the top down.
    BackfillDownward,
    /// Tells the coordinator that commits are backfilled without copying them.
    MarkUncopied,
    /// Takes any file in a commit's slot as its backfill.
    BackfillUncompared,
    /// Deletes snapshots without backfilling first.
    ExpirePastBackfill,
    /// Looks for references on the store alone.
    IgnorePending,
    /// Pins a job on the store although the table has a coordinator.
    PinOnStore,
    /// Deletes an attempt's files although a put that names them may still land.
    DiscardInDoubt,
    /// Deletes all files of a job in place of those of one attempt.
    DiscardWholeJob,
    /// Takes a view from a notice that does not answer its offer.
    TrustAnyNotice,
    /// Takes whatever lies at a notice's id for the snapshot that it names.
    NoticeById,
    /// Judges a failure by its own puts, as if it had offered nothing.
    ForgetOffer,
    /// Reports an offer that is not in its last view as not committed.
    ViewEndsOffer,
    /// Writes a closed job again, although its offer may have been committed below the horizon.
    OfferBehindHorizon,
    /// Publishes an offer at an id that its owner has ruled out.
    PublishBelowOffer,
    /// Writes a fenced offer again under a new job.
    RestartOffered,
    /// Writes a closed job again, although a rollback may have undone its commit.
    RestartBehindRollback,
    /// Publishes a batch that starts below its position.
    AcceptOverlap,
    /// Judges a batch without those before it in the same snapshot.
    IgnoreEarlierBatch,
    /// Takes a stream that the ledger has lost for a new one.
    LostIsNew,
    /// Publishes a new stream without marking it.
    NoMark,
    /// Takes a batch that reaches past its position for a replay.
    ReplayOverlap,
    /// Takes a batch below the first of its source for a replay.
    ReplayBelowFirst,
    /// Takes the files of the batch that comes next for garbage.
    SettleUnpassed,
    /// Seeks without fencing the batches that have begun.
    NoSeekFence,
    /// Looks for the files of a batch only in the snapshot after its beginning.
    IgnoreDelay,
    /// Forgets the delay of batches that are still retained.
    IgnoreEarlierDelay,
    /// Deletes the files of a replay, although its put may have been stored.
    DiscardReplayed,
    /// Reports a batch as not committed, although a seek may hide it.
    CertainAfterSeek,
    /// Publishes a batch that starts above its position.
    AcceptGap,
    /// Takes a source that a rollback has removed for a new one.
    VanishedIsNew,
    /// Drops positions along with old receipts.
    ForgetPositions,
    /// Takes a change of the schema as made once its snapshot may have been stored.
    TrustAlterPut,
    /// After a lost race for a schema's number, takes the next without asking.
    AlterUnasked,
    /// Reports a change as not made, although its schema may have been stored.
    ForgetSchemaPut,
    /// Takes our last stamp for the head's, wherever another tool has moved the head.
    TrustLastStamp,
    /// Walks over a snapshot that adds our files again.
    WalkOverCopy,
    /// Loses the register along with the ledger.
    LoseRegister,
    /// Numbers a snapshot by its parent, and not by the catalog's counter.
    NumberByHead,
    /// Builds on a head that another tool has moved, without fencing the runs before.
    NoAdoption,
    /// Pins a name in a file where other tools remove files.
    PinInFile,
    /// Leaves a new stream out of the register.
    NoMarkName,
    /// Leaves a claim on a file out of the register.
    NoClaim,
    /// Takes a catalog's word that a swap has lost.
    TrustConflict,
    /// Judges files by a ledger that another tool has gone back to.
    SettleAdrift,
    /// Looks for references as in a log, and not in all of a catalog's snapshots.
    AskLineageAlone,
    /// Deletes what was proven garbage before its snapshots were removed.
    ProveOnce,
}

#[cfg(feature = "mutants")]
thread_local! {
    static SELECTED: std::cell::Cell<Option<Mutant>> = const { std::cell::Cell::new(None) };
}

#[cfg(feature = "mutants")]
impl Mutant {
    /// Chooses the mutant that procedures run as on this thread.
    pub fn select(mutant: Option<Self>) {
        SELECTED.set(mutant);
    }

    pub(crate) fn is_selected(self) -> bool {
        SELECTED.get() == Some(self)
    }
}
