//! Damaged files give errors that name them: never a panic, a wrong row or a second commit.

use lakelatch::{Depth, ErrorKind, Result, Retention, TableFormat};

use crate::support::*;

/// What `check` says, or the error that keeps it from running.
async fn complaints(site: &Site) -> String {
    let check = async { site.builder().0.open().await?.check(Depth::Rows).await };
    match check.await {
        Ok(problems) => problems.iter().map(ToString::to_string).collect(),
        Err(error) => error.to_string(),
    }
}

async fn use_table(site: &Site) -> Result<()> {
    let table = site.builder().0.open().await?;
    if let Ok(batches) = table.scan().collect().await {
        assert_eq!(ids_of(&batches), [0, 1, 2, 3]);
    }
    let job = table.begin("job").await?;
    for id in 0..4 {
        assert!(job.write(&id.to_string(), rows(&[id])).await?.unwrap().replayed);
    }
    table.expire(Retention::last(1)).await.map(drop)
}

async fn every_damaged_file_is_named(format: TableFormat) {
    let mut site = Site::of(format);
    site.limits = tiny(site.limits);
    let job = site.open().await.begin("job").await.unwrap();
    for id in 0..4 {
        job.write(&id.to_string(), rows(&[id])).await.unwrap();
    }
    let (files, mut faults) = (site.files(), Vec::new());
    let current = site.paths(".metadata.json").pop();
    let is_needless = |path: &String| {
        let is_outdated = path.ends_with(".metadata.json") && Some(path) != current.as_ref();
        path == "snapshot/LATEST" || path.starts_with(crate::catalog::FOLDER) || is_outdated
    };
    for (path, bytes) in files.iter().filter(|(path, _)| !is_needless(path)) {
        let noise = bytes.iter().map(|byte| byte ^ 0x55).collect();
        for damaged in [bytes.slice(..0), bytes.slice(..bytes.len() / 2), noise] {
            site.store.paths().iter().for_each(|path| assert!(site.store.remove(path)));
            files.iter().for_each(|(path, bytes)| site.store.write(path, bytes.clone()));
            site.store.write(path, damaged);
            let name = path.rsplit('/').next().unwrap();
            let said = complaints(&site).await;
            let failure = use_table(&site).await.err();
            let is_clear = |it: &lakelatch::Error| {
                it.kind() == ErrorKind::Corrupt && it.to_string().contains(name)
            };
            if !said.contains(name) || !failure.as_ref().is_none_or(is_clear) {
                faults.push(format!("{path}: {said:?}, {failure:?}"));
            }
        }
    }
    assert!(files.len() > 10 && faults.is_empty(), "{faults:#?}");
}

async fn a_stamp_that_is_newer_or_altered_is_refused(format: TableFormat) {
    let changes = [
        (r#"\"version\":1"#, r#"\"version\":3"#, ErrorKind::Unsupported),
        (r#"\"floor\":0"#, r#"\"floor\":1"#, ErrorKind::Corrupt),
    ];
    for (old, new, expected) in changes {
        let site = Site::of(format);
        append_each(&site.open().await, [1]).await;
        // A catalog's metadata has the stamp twice.
        for _ in 0..after_naming(format, 1) {
            site.edit(&site.entry_path(1), old, new);
        }
        let append = async { site.builder().0.open().await?.append(rows(&[2])).await };
        assert_eq!(kind(append.await), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn check_finds_an_overwritten_snapshot() {
    let site = Site::new();
    append_each(&site.open().await, 1..=3).await;
    crate::foreign::commit(&site, 2, true);
    let said = complaints(&site).await;
    assert!(said.starts_with("snapshot 2: snapshot 3 was not built on it"), "{said}");
}

on_every_format!(every_damaged_file_is_named, a_stamp_that_is_newer_or_altered_is_refused,);
