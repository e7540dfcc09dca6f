//! The simulated processes: they call the library, and tell the oracle what it answered.

use std::cell::{RefCell, RefMut};
use std::sync::Arc;
use std::time::Duration;

use futures::TryStreamExt;
use futures::future::join_all;
use lakelatch::{
    CommitOptions, Coordinator, Error, ErrorKind, Job, Prepared, Result, Retention, Table,
    WriterOptions,
};
use lakelatch_testkit::{Faults, SimStorage, SimStore};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::sync::Notify;

use super::oracle::{Case, Oracle};
use super::plan::{self, Action, Mode, Plan, Script, Style, Task, rows_of};
use super::weather::Weather;
use crate::catalog::builder_on;
use crate::meddled::Meddled;
use crate::support::{ids_of, rows, sent};

pub(super) struct World {
    pub(super) plan: Plan,
    pub(super) store: SimStore,
    /// Wakes whoever cuts the power, just after an acknowledgement that rests on another's put.
    pub(super) fragile_moment: Notify,
    coordinator: Arc<Meddled<Weather>>,
    oracle: RefCell<Oracle>,
    random: RefCell<StdRng>,
}

impl World {
    pub(super) fn new(plan: Plan) -> Self {
        let store = SimStore::new(plan.seed);
        store.set_remote(plan.is_remote);
        let oracle = RefCell::new(Oracle::new(plan.jobs.clone()));
        let random = RefCell::new(StdRng::seed_from_u64(!plan.seed));
        store.take_events();
        let coordinator = Meddled::new(Weather {
            store: store.clone(),
            faults: Faults::default().into(),
            random: StdRng::seed_from_u64(plan.seed).into(),
        });
        Self { plan, store, fragile_moment: Notify::new(), coordinator, oracle, random }
    }

    pub(super) fn set_faults(&self, faults: Faults) {
        self.store.set_faults(faults);
        *self.coordinator.meddler.faults.lock().unwrap() = faults;
    }

    fn coordinator(&self) -> Coordinator {
        Coordinator::own(self.coordinator.clone())
    }

    /// The oracle, up to date with the store.
    pub(super) fn oracle(&self) -> RefMut<'_, Oracle> {
        let mut oracle = self.oracle.borrow_mut();
        self.store.take_events().into_iter().for_each(|event| oracle.follow(event));
        oracle
    }

    /// Runs a script to its end. A process that is killed starts again at the action it was in.
    pub(super) async fn supervise(&self, script: &mut Script) {
        while !script.actions.is_empty() {
            let (storage, lifetime) = (self.store.connect(), script.lifetimes.pop());
            let life = self.live(storage.clone(), script);
            if tokio::time::timeout(lifetime.unwrap_or(super::PATIENCE), life).await.is_err() {
                self.oracle().reach(Case::Kill);
            }
            storage.kill();
        }
    }

    async fn live(&self, storage: Arc<SimStorage>, script: &mut Script) {
        let process = match Process::start(self, storage).await {
            Ok(process) => process,
            Err(error) => return assert_eq!(error.kind(), ErrorKind::Storage, "{error}"),
        };
        while let Some(action) = script.actions.front() {
            if let Err(error) = process.act(*action).await {
                assert_expected(*action, &error);
            }
            script.actions.pop_front();
        }
        if process.table.metrics().guest_tasks > 0 {
            self.oracle().reach(Case::Guest);
        }
    }

    async fn open(&self, storage: Arc<SimStorage>) -> Result<Table> {
        let (seed, store) = (self.random.borrow_mut().random(), self.store.clone());
        // Clocks disagree, and decide nothing.
        let skew_ms = self.random.borrow_mut().random_range(-1000..=0);
        let builder = lakelatch::internal::simulate(
            builder_on(storage, self.plan.format),
            seed,
            move || store.now_ms() + skew_ms,
            self.plan.limits,
        );
        let table = builder.clone().open_or_create(&self.plan.definition).await?;
        if !self.plan.is_coordinated {
            return Ok(table);
        }
        // Creating it with the coordinator would register it before any process has begun.
        builder.coordinator(self.coordinator()).open().await
    }
}

/// No call may fail closed or report damage.
fn assert_expected(action: Action, error: &Error) {
    use ErrorKind::{Aborted, Conflict, Fenced, NotFound, SnapshotExpired, Storage};
    let expected: &[ErrorKind] = match action {
        Action::Run(..) | Action::Append | Action::Compact => &[Storage, Fenced, Aborted],
        Action::Abort(_) => &[Storage, NotFound],
        Action::Expire(_) | Action::Clean => &[Storage],
        Action::Register(_) | Action::Release | Action::Backfill => &[Storage],
        Action::Rollback(_) => &[Storage, SnapshotExpired, Conflict],
        Action::Scan(_) => &[Storage, SnapshotExpired],
    };
    let is_outage = error.kind() == ErrorKind::Coordinator && error.is_transient();
    assert!(is_outage || expected.contains(&error.kind()), "{action:?} failed with {error:?}");
}

pub(super) struct Process<'a> {
    world: &'a World,
    storage: Arc<SimStorage>,
    pub(super) table: Table,
}

impl<'a> Process<'a> {
    pub(super) async fn start(world: &'a World, storage: Arc<SimStorage>) -> Result<Self> {
        Ok(Self { world, table: world.open(storage.clone()).await?, storage })
    }

    async fn act(&self, action: Action) -> Result<()> {
        let (table, jobs, head) = (&self.table, &self.world.plan.jobs, self.world.oracle().head());
        let below_head = |depth| head.saturating_sub(depth).max(1);
        match action {
            Action::Run(job, style) => self.run_job(&jobs[job], style).await,
            Action::Append => self.append().await,
            Action::Abort(job) => table.abort(&jobs[job].name).await.map(drop),
            Action::Compact => table.compact().await.map(drop),
            Action::Expire(count) => table.expire(Retention::last(count)).await.map(drop),
            Action::Clean => table.clean(Duration::ZERO).await.map(drop),
            Action::Register(batch) => {
                table.register(&self.world.coordinator().backfill_batch(batch)).await.map(drop)
            }
            Action::Release => table.release().await.map(drop),
            Action::Backfill => table.backfill().await.map(drop),
            Action::Rollback(_) | Action::Scan(Some(_)) if head == 0 => Ok(()),
            Action::Rollback(depth) => {
                self.world.oracle().allow_rollback(below_head(depth));
                let id = table.rollback(below_head(depth)).await?;
                self.world.oracle().rolled_back(id, below_head(depth));
                Ok(())
            }
            Action::Scan(depth) => {
                let wanted = depth.map(below_head);
                let scan = wanted.into_iter().fold(table.scan(), |scan, id| scan.snapshot(id));
                let stream = scan.rows().await?;
                let id = stream.snapshot_id().unwrap_or(0);
                assert!(wanted.map_or(id >= head, |wanted| id == wanted), "a scan read {id}");
                let found = ids_of(&stream.try_collect::<Vec<_>>().await?);
                self.world.oracle().scanned(id, &found);
                Ok(())
            }
        }
    }

    async fn append(&self) -> Result<()> {
        let task = self.world.oracle().new_append();
        let since = self.world.oracle().head();
        let appended = self.table.append(rows(&rows_of(task))).await;
        match &appended {
            Ok(receipt) => self.world.oracle().acknowledged(task, receipt.as_ref().unwrap(), since),
            Err(error) => self.world.oracle().append_failed(task, error),
        }
        appended.map(drop)
    }

    pub(super) async fn run_job(&self, plan: &plan::Job, style: Style) -> Result<()> {
        let job = self.table.begin(&plan.name).await?;
        let worker = match style.has_worker {
            true => self.world.open(self.storage.clone()).await?.join(&sent(&job.ticket()))?,
            false => job.clone(),
        };
        let run =
            Run { world: self.world, number: self.world.oracle().new_run(), job, worker, style };
        let duplicate = plan.tasks.first().filter(|_| style.has_duplicate);
        let tasks: Vec<_> = plan.tasks.iter().chain(duplicate).copied().collect();
        let groups = tasks.chunks(if plan.mode == Mode::Incremental { 1 } else { tasks.len() });
        let options = match &plan.mode {
            Mode::Overwrite(overwrite, _) => CommitOptions::new().overwrite(overwrite.clone()),
            _ => CommitOptions::new(),
        };
        if style.is_concurrent {
            let results = join_all(groups.map(|group| run.write(group, &options))).await;
            for error in results.iter().filter_map(|result| result.as_ref().err()) {
                assert_expected(Action::Run(0, style), error);
            }
            results.into_iter().collect::<Result<()>>()?;
        } else {
            for group in groups {
                run.write(group, &options).await?;
            }
        }
        if style.finishes { run.job.finish().await.map(drop) } else { Ok(()) }
    }
}

struct Run<'a> {
    world: &'a World,
    number: u64,
    job: Job,
    /// The same run, perhaps on another handle.
    worker: Job,
    style: Style,
}

impl Run<'_> {
    async fn prepare(&self, task: Task) -> Result<Prepared> {
        let options = WriterOptions::new();
        let options = if self.style.stages_locally { options.stage_locally() } else { options };
        let writer = self.worker.writer_with(&task.to_string(), &options)?;
        let prepared = writer.write_all(rows(&rows_of(task))).await?;
        self.world.oracle().prepared(self.number, &prepared);
        Ok(if self.style.has_worker { sent(&prepared) } else { prepared })
    }

    async fn write(&self, tasks: &[Task], options: &CommitOptions) -> Result<()> {
        let mut prepared = Vec::new();
        for task in tasks {
            prepared.push(self.prepare(*task).await?);
        }
        let since = self.world.oracle().head();
        let committed = self.job.commit_with(&prepared, options).await;
        let mut oracle = self.world.oracle();
        let committed =
            committed.inspect_err(|error| oracle.failed(self.number, &prepared, error))?;
        for (task, receipt) in tasks.iter().zip(committed.receipts) {
            let receipt = receipt.expect("a task with rows has a receipt");
            oracle.acknowledged(*task, &receipt, since);
            if receipt.replayed && receipt.snapshot_id == oracle.head() {
                self.world.fragile_moment.notify_waiters();
            }
        }
        Ok(())
    }
}
