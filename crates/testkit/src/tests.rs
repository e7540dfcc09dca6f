use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::future::join_all;
use lakelatch_protocol::storage::{Path, Put, Storage};
use tokio::time::{Instant, sleep};

use crate::{Faults, Recorded, SimStorage, SimStore, Verb, conformance};

fn path(text: &str) -> Path {
    Path::parse(text).unwrap()
}

fn store_with(seed: u64, faults: Faults) -> SimStore {
    let store = SimStore::new(seed);
    store.set_faults(faults);
    store
}

/// Every content that `a/1` can have when the power fails after `act`, with `-` for none.
async fn after_power_loss(act: impl AsyncFn(&SimStorage)) -> Vec<String> {
    let mut seen = BTreeSet::new();
    for seed in 0..100 {
        let store = store_with(seed, Faults::slow());
        act(&store.connect()).await;
        store.power_loss();
        seen.insert(store.read("a/1").unwrap_or("-".into()));
    }
    seen.into_iter().map(|bytes| String::from_utf8(bytes.into()).unwrap()).collect()
}

/// Drops a put-if-absent of `a/1` as soon as its file shows.
async fn create_until_visible(storage: &SimStorage) {
    let file = path("a/1");
    let mut put = storage.put_if_absent(&file, "x".into());
    while futures::poll!(&mut put).is_pending() && storage.store().read("a/1").is_none() {
        sleep(Duration::from_millis(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_stores_conform() {
    conformance::run(|| Arc::new(SimStorage::new())).await;
    conformance::run(|| Arc::new(Recorded::new(store_with(1, Faults::slow()).connect()))).await;
}

#[tokio::test(start_paused = true)]
async fn a_seed_decides_the_run() {
    let [fail_before, lose_reply, land_late, false_conflict] = [0.02; 4];
    let rough = Faults { fail_before, lose_reply, land_late, false_conflict, ..Faults::slow() };
    let run = async |seed| {
        let store = store_with(seed, rough);
        let writers = (0..4).map(async |writer| {
            let (storage, mut trace) = (store.connect(), String::new());
            for slot in 0..50 {
                let (file, bytes) = (path(&format!("a/{slot}")), Bytes::from(vec![writer]));
                let put = storage.put_if_absent(&file, bytes).await;
                trace += &format!("{put:?} {:?}", storage.list(&path("a"), "").await);
            }
            trace
        });
        join_all(writers).await.concat()
    };
    let trace = run(1).await;
    assert!(trace == run(1).await && trace != run(2).await);
    for outcome in ["Created", "Exists", "Refused", "Unknown", "lost reply", "time-out"] {
        assert!(trace.contains(outcome), "no {outcome}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_put_is_visible_before_it_is_durable() {
    assert_eq!(after_power_loss(create_until_visible).await, ["-", "x"]);
    let settling = |folder: &'static str| {
        async move |storage: &SimStorage| {
            create_until_visible(storage).await;
            storage.store().connect().settle(&path(folder)).await.unwrap();
        }
    };
    assert_eq!(after_power_loss(settling("a")).await, ["x"]);
    assert_eq!(after_power_loss(settling("b")).await, ["-", "x"]);
    let neighbour = async |storage: &SimStorage| {
        create_until_visible(storage).await;
        storage.put(&path("a/2"), "y".into()).await.unwrap();
    };
    assert_eq!(after_power_loss(neighbour).await, ["x"]);
}

#[tokio::test(start_paused = true)]
async fn power_loss_takes_only_what_was_not_synced() {
    let file = path("a/1");
    let put = async |storage: &SimStorage| storage.put_new(&file, "old".into()).await.unwrap();
    assert_eq!(after_power_loss(put).await, ["old"]);
    let hint = async |storage: &SimStorage| {
        put(storage).await;
        storage.put_hint(&file, "x".into()).await.unwrap();
    };
    assert_eq!(after_power_loss(hint).await, ["", "old", "x"]);
    let delete = async |storage: &SimStorage| {
        put(storage).await;
        storage.delete(&file).await.unwrap();
    };
    assert_eq!(after_power_loss(delete).await, ["-"]);
    let delete_all = async |storage: &SimStorage| {
        put(storage).await;
        storage.delete_all(std::slice::from_ref(&file)).await.unwrap();
    };
    assert_eq!(after_power_loss(delete_all).await, ["-", "old"]);
    let unfinished = async |storage: &SimStorage| {
        storage.upload(&file).await.unwrap().write("xy".into()).await.unwrap();
    };
    assert_eq!(after_power_loss(unfinished).await, ["", "-", "x", "xy"]);
}

#[tokio::test(start_paused = true)]
async fn a_late_effect_outlives_its_process_but_not_the_power() {
    for loses_power in [false, true] {
        let store = store_with(0, Faults { land_late: 1.0, ..Faults::slow() });
        let storage = store.connect();
        assert!(matches!(storage.put_if_absent(&path("1"), "x".into()).await, Put::Unknown(_)));
        assert_eq!(store.read("1"), None);
        if loses_power {
            store.power_loss();
            sleep(Faults::slow().stall_max * 2).await;
        } else {
            storage.kill();
            store.drain().await;
        }
        assert_eq!(store.read("1").is_none(), loses_power);
        assert!(storage.list(&Path::root(), "").await.is_err());
        assert!(store.connect().list(&Path::root(), "").await.is_ok());
    }
}

#[tokio::test(start_paused = true)]
async fn only_a_remote_delete_can_succeed_and_land_again() {
    for is_remote in [false, true] {
        let mut has_landed_again = false;
        for seed in 0..20 {
            let store = store_with(seed, Faults { land_late: 1.0, ..Faults::slow() });
            store.set_remote(is_remote);
            let has_succeeded = store.connect().delete(&path("1")).await.is_ok();
            store.write("1", "new");
            store.drain().await;
            has_landed_again |= has_succeeded && store.read("1").is_none();
        }
        assert_eq!(has_landed_again, is_remote);
    }
}

#[tokio::test(start_paused = true)]
async fn a_paged_listing_can_show_a_state_that_never_was() {
    let store = store_with(0, Faults { page_size: 1, stall: 0.0, ..Faults::slow() });
    (10..60).for_each(|name| store.write(&name.to_string(), ""));
    let (storage, root) = (store.connect(), Path::root());
    let (listing, ()) = tokio::join!(storage.list(&root, ""), async {
        sleep(Duration::from_millis(100)).await;
        assert!(store.remove("10"));
        store.write("99", "");
    });
    assert_eq!((listing.unwrap().files.len(), store.paths().len()), (51, 50));
}

#[tokio::test(start_paused = true)]
async fn calls_are_logged_and_only_round_trips_take_time() {
    let latency = Duration::from_millis(20);
    let storage = Recorded::new(Arc::new(SimStorage::new())).with_latency(latency);
    let (files, start) = (["1", "2", "3"].map(path), Instant::now());
    join_all(files.iter().map(|file| storage.put_new(file, "x".into()))).await;
    storage.settle(&Path::root()).await.unwrap();
    storage.get(&files[0], 1).await.unwrap();
    assert_eq!((storage.count(Verb::Upload), start.elapsed()), (3, latency * 2));
    let last = storage.requests().pop().unwrap();
    assert_eq!((last.verb, &last.path), (Verb::Get, &files[0]));
    storage.clear();
    assert_eq!(storage.requests(), []);
}

#[tokio::test(start_paused = true)]
async fn a_scripted_fault_meets_one_matching_request() {
    let store = SimStore::new(0);
    let storage = Recorded::new(store.connect());
    let create = async |name| storage.put_if_absent(&path(name), "x".into()).await;
    storage.refuse_next(Verb::PutIfAbsent, "2");
    storage.lose_reply_next(Verb::PutIfAbsent, "2");
    assert!(matches!(create("1").await, Put::Created));
    assert!(matches!(create("2").await, Put::Refused(_)) && store.read("2").is_none());
    assert!(matches!(create("2").await, Put::Unknown(_)) && store.read("2").is_some());
    assert_eq!(storage.faults_pending(), 0);

    let request = storage.hold_next(Verb::PutIfAbsent, "3");
    let reply = storage.hold_reply_next(Verb::PutIfAbsent, "4");
    let (third, fourth, ()) = tokio::join!(create("3"), create("4"), async {
        request.arrived().await;
        reply.arrived().await;
        assert_eq!(store.paths(), ["1", "2", "4"]);
        store.write("3", "other");
        request.release();
        reply.release();
    });
    assert!(matches!((third, fourth), (Put::Exists, Put::Created)));
}
