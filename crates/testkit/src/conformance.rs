//! The suite that every [`Storage`] runs.

use std::convert::Infallible;
use std::fmt::Debug;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use futures::future::{BoxFuture, join_all};
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use lakelatch_protocol::storage::StorageErrorKind::{NotFound, Permanent, TooLarge, Truncated};
use lakelatch_protocol::storage::{
    Listed, Listing, Path, Put, Storage, StorageError, StorageErrorKind,
};

const MEBIBYTE: usize = 1 << 20;
const NO_NAMES: [&str; 0] = [];

/// A value, or how the store broke the contract.
type Checked<T = ()> = Result<T, Box<dyn std::error::Error + Send + Sync>>;
type Check = fn(&dyn Storage) -> BoxFuture<'_, Checked>;

const CHECKS: [(&str, Check); 11] = [
    ("absent files", |it| absent_files_and_folders(it).boxed()),
    ("replacing a file", |it| puts_replace(it).boxed()),
    ("reading ranges", |it| limits_and_ranges(it).boxed()),
    ("empty files", |it| empty_files(it).boxed()),
    ("uploads in parts", |it| uploads(it).boxed()),
    ("aborted uploads", |it| aborted_uploads(it).boxed()),
    ("conditional puts", |it| one_put_wins_a_name(it).boxed()),
    ("deletes", |it| deletes(it).boxed()),
    ("listings", |it| listings(it).boxed()),
    ("long listings", |it| long_listings(it).boxed()),
    ("unusual names", |it| literal_names(it).boxed()),
];

/// Checks every method of [`Storage`] that a promise depends on. Each call of `make_storage` gives
/// a new, empty store.
///
/// It writes about 60 MiB. It cannot see whether a write is durable, or whether a conditional put
/// is sent only once, and it fails a store that has no conditional put.
///
/// # Panics
///
/// If the store breaks the contract.
pub async fn run(mut make_storage: impl FnMut() -> Arc<dyn Storage>) {
    let Ok(breaches) = breaches(|_| Ok::<_, Infallible>(make_storage())).await;
    assert!(breaches.is_empty(), "{}", breaches.join("\n"));
}

/// Like [`run`], but returns a line for each check that fails. The stores are asked for by number.
#[doc(hidden)]
pub async fn breaches<E>(
    mut make_storage: impl FnMut(usize) -> Result<Arc<dyn Storage>, E>,
) -> Result<Vec<String>, E> {
    let mut found = Vec::new();
    for (index, (name, check)) in CHECKS.iter().enumerate() {
        let storage = make_storage(index)?;
        found.extend(check(&*storage).await.err().map(|breach| format!("{name}: {breach}")));
    }
    Ok(found)
}

fn ensure(holds: bool, breach: &str) -> Checked {
    if holds { Ok(()) } else { Err(breach.into()) }
}

fn same<A: PartialEq<E> + Debug, E: Debug>(actual: A, expected: E) -> Checked {
    if actual == expected {
        return Ok(());
    }
    let [actual, expected] = [format!("{actual:?}"), format!("{expected:?}")];
    Err(format!("got {actual:.200} instead of {expected:.200}").into())
}

fn fails<T>(outcome: Result<T, StorageError>, kind: StorageErrorKind) -> Checked {
    match outcome {
        Ok(_) => Err(format!("a request succeeded that should fail as {kind:?}").into()),
        Err(error) if error.kind() == kind => Ok(()),
        Err(error) => Err(format!("{error} (it should fail as {kind:?})").into()),
    }
}

/// Bytes that differ at every offset that a misplaced part could have.
fn pattern(length: usize) -> Bytes {
    let period: Vec<u8> = (0..251).collect();
    Bytes::from(period.repeat(length / period.len() + 1)).slice(..length)
}

async fn read(storage: &dyn Storage, name: &str) -> Checked<Bytes> {
    Ok(storage.get(&Path::parse(name)?, u64::MAX).await?)
}

async fn ensure_absent(storage: &dyn Storage, name: &str) -> Checked {
    fails(storage.size(&Path::parse(name)?).await, NotFound)
}

/// The sorted names of a listing, with a `/` after each folder.
async fn names(storage: &dyn Storage, folder: &Path, prefix: &str) -> Checked<Vec<String>> {
    let Listing { files, folders, .. } = storage.list(folder, prefix).await?;
    let folders = folders.into_iter().map(|name| name + "/");
    let mut names: Vec<_> = files.into_iter().map(|file| file.name).chain(folders).collect();
    names.sort();
    Ok(names)
}

async fn absent_files_and_folders(storage: &dyn Storage) -> Checked {
    ensure(!storage.location().is_empty(), "the location is empty")?;
    for name in ["file", "folder/file"] {
        let file = Path::parse(name)?;
        fails(storage.get(&file, 10).await, NotFound)?;
        fails(storage.get_range(&file, 0..1).await, NotFound)?;
        fails(storage.get_range(&file, 0..0).await, NotFound)?;
        ensure_absent(storage, name).await?;
        storage.delete(&file).await?;
        storage.settle(&file.parent()).await?;
        same(storage.list(&file.parent(), "").await?, Listing::default())?;
    }
    Ok(())
}

async fn puts_replace(storage: &dyn Storage) -> Checked {
    let file = Path::parse("a/b/c")?;
    for content in ["a longer first version", "second"] {
        storage.put(&file, content.into()).await?;
        same(read(storage, "a/b/c").await?, content)?;
    }
    storage.put_hint(&file, "hint".into()).await?;
    storage.settle(&file.parent()).await?;
    same(read(storage, "a/b/c").await?, "hint")?;
    same(names(storage, &file.parent(), "").await?, ["c"])?;

    let versions = [Bytes::from(vec![1; 100_000]), Bytes::from(vec![2; 50_000])];
    storage.put(&file, versions[0].clone()).await?;
    for turn in 1..=6 {
        let put = storage.put(&file, versions[turn % 2].clone());
        let (put, seen) = futures::join!(put, read(storage, "a/b/c"));
        put?;
        ensure(versions.contains(&seen?), "a reader saw a put half done")?;
    }
    Ok(())
}

async fn limits_and_ranges(storage: &dyn Storage) -> Checked {
    let (file, content) = (Path::parse("file")?, pattern(1000));
    storage.put_new(&file, content.clone()).await?;
    same(storage.size(&file).await?, 1000)?;
    same(&storage.get(&file, 1000).await?, &content)?;
    for size_max in [0, 999] {
        fails(storage.get(&file, size_max).await, TooLarge)?;
    }
    for range in [0..1000, 0..1, 999..1000, 300..700, 0..0, 500..500, 1000..1000] {
        let bytes = storage.get_range(&file, range.start as u64..range.end as u64).await?;
        same(bytes, content.slice(range))?;
    }
    for range in [0..1001, 999..1001, 1000..1001, 2000..3000, 1001..1001, 0..u64::MAX] {
        fails(storage.get_range(&file, range).await, Truncated)?;
    }
    fails(storage.get_range(&file, Range { start: 2, end: 1 }).await, Permanent)
}

async fn empty_files(storage: &dyn Storage) -> Checked {
    storage.put(&Path::parse("put")?, Bytes::new()).await?;
    storage.put_new(&Path::parse("new")?, Bytes::new()).await?;
    storage.upload(&Path::parse("upload")?).await?.finish().await?;
    ensure_created(storage, &Path::parse("created")?, Bytes::new()).await?;
    for name in ["put", "new", "upload", "created"] {
        let file = Path::parse(name)?;
        same(storage.size(&file).await?, 0)?;
        same(storage.get(&file, 0).await?, "")?;
        same(storage.get_range(&file, 0..0).await?, "")?;
        fails(storage.get_range(&file, 0..1).await, Truncated)?;
        ensure_taken(storage, &file).await?;
        same(names(storage, &Path::root(), name).await?, [name])?;
    }
    Ok(())
}

async fn uploads(storage: &dyn Storage) -> Checked {
    let lengths = [1, 0, 4095, 3 * MEBIBYTE + 7, 17 * MEBIBYTE + 1, 13, MEBIBYTE];
    let content = pattern(lengths.iter().sum());
    let mut rest = content.clone();
    let mut upload = storage.upload(&Path::parse("data/uneven")?).await?;
    for length in lengths {
        upload.write(rest.split_to(length)).await?;
    }
    upload.finish().await?;
    storage.put_new(&Path::parse("data/whole")?, content.clone()).await?;
    for name in ["data/uneven", "data/whole"] {
        ensure(read(storage, name).await? == content, "a file differs from what was written")?;
        let (start, end) = (8 * MEBIBYTE - 5, 8 * MEBIBYTE + 5);
        let bytes = storage.get_range(&Path::parse(name)?, start as u64..end as u64).await?;
        same(bytes, content.slice(start..end))?;
    }
    same(names(storage, &Path::parse("data")?, "").await?, ["uneven", "whole"])
}

async fn aborted_uploads(storage: &dyn Storage) -> Checked {
    for length in [0, 100, 17 * MEBIBYTE] {
        let mut upload = storage.upload(&Path::parse("data/aborted")?).await?;
        upload.write(pattern(length)).await?;
        upload.abort().await?;
        ensure_absent(storage, "data/aborted").await?;
    }
    same(names(storage, &Path::parse("data")?, "").await?, NO_NAMES)
}

/// Whether a put-if-absent created the file, settled as the contract demands if a remote store
/// gives no answer. Even a healthy one may: MinIO hangs up after a 412, on a connection that the
/// next put may have taken.
async fn create(storage: &dyn Storage, file: &Path, bytes: Bytes) -> Checked<bool> {
    let mut tries = 0;
    loop {
        match storage.put_if_absent(file, bytes.clone()).await {
            Put::Created => return Ok(true),
            Put::Exists => return Ok(false),
            Put::Unknown(_) if storage.is_remote() && tries < 3 => tries += 1,
            Put::Unknown(error) | Put::Refused(error) => return Err(error.into()),
        }
        if storage.get(file, u64::MAX).await.is_ok_and(|stored| stored == bytes) {
            return Ok(true);
        }
    }
}

async fn ensure_created(storage: &dyn Storage, file: &Path, bytes: Bytes) -> Checked {
    ensure(create(storage, file, bytes).await?, "a conditional put found a free name taken")
}

async fn ensure_taken(storage: &dyn Storage, file: &Path) -> Checked {
    ensure(!create(storage, file, "late".into()).await?, "a conditional put replaced a file")
}

async fn one_put_wins_a_name(storage: &dyn Storage) -> Checked {
    storage.verify().await?;
    storage.verify().await?;
    for round in 0..5 {
        let file = Path::parse(&format!("race/{round}"))?;
        let content = |writer: usize| Bytes::from(writer.to_string().repeat(1000));
        let puts = join_all((0..8).map(|writer| create(storage, &file, content(writer)))).await;
        let mut winners = Vec::new();
        for (writer, is_created) in puts.into_iter().enumerate() {
            winners.extend(is_created?.then_some(writer));
        }
        ensure(winners.len() == 1, &format!("{} racing writers won one name", winners.len()))?;
        ensure_taken(storage, &file).await?;
        same(read(storage, file.as_str()).await?, content(winners[0]))?;
    }
    same(names(storage, &Path::parse("race")?, "").await?, ["0", "1", "2", "3", "4"])?;
    let first = Path::parse("race/0")?;
    storage.delete(&first).await?;
    ensure_created(storage, &first, "again".into()).await
}

fn paths<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> Result<Vec<Path>, StorageError> {
    names.into_iter().map(|name| Path::parse(name.as_ref())).collect()
}

async fn deletes(storage: &dyn Storage) -> Checked {
    for file in paths(["a/1", "a/10", "a/2", "b/1"])? {
        storage.put_new(&file, "x".into()).await?;
    }
    let folder = Path::parse("a")?;
    storage.delete(&folder.join("1")?).await?;
    same(names(storage, &folder, "").await?, ["10", "2"])?;
    storage.delete_all(&[]).await?;
    storage.delete_all(&paths(["a/2", "absent/1", "b/1", "a/2"])?).await?;
    same(names(storage, &folder, "").await?, ["10"])?;
    ensure_absent(storage, "b/1").await
}

fn sorted(files: Vec<Listed>) -> Vec<String> {
    let mut names: Vec<_> = files.into_iter().map(|file| file.name).collect();
    names.sort();
    names
}

async fn listings(storage: &dyn Storage) -> Checked {
    let all = ["a/X-3", "a/x-1", "a/x-2", "a/x-d/1", "a/x-d/e/2", "a/y", "a/z/1", "ab/1", "top"];
    for file in paths(all)? {
        storage.put_new(&file, "x".into()).await?;
    }
    let folder = Path::parse("a")?;
    same(names(storage, &Path::root(), "").await?, ["a/", "ab/", "top"])?;
    same(names(storage, &Path::root(), "a").await?, ["a/", "ab/"])?;
    same(names(storage, &folder, "").await?, ["X-3", "x-1", "x-2", "x-d/", "y", "z/"])?;
    same(names(storage, &folder, "x-").await?, ["x-1", "x-2", "x-d/"])?;
    same(names(storage, &folder, "y").await?, ["y"])?;
    for prefix in ["yy", "-", "x-d/", "x-d/1"] {
        same(names(storage, &folder, prefix).await?, NO_NAMES)?;
    }
    let years_2020_to_2200_ms = 1_577_836_800_000..7_258_118_400_000;
    for file in storage.list(&folder, "").await?.files {
        ensure(years_2020_to_2200_ms.contains(&file.modified_ms), "a file's time is far off")?;
        ensure(file.size.is_none_or(|size| size == 1), "a file's size is wrong")?;
    }
    for (name, later) in
        [("X", &["X-3", "x-1", "x-2", "y"][..]), ("x-1", &["x-2", "y"]), ("y", &[])]
    {
        same(sorted(storage.list_after(&folder, name).await?), later)?;
    }
    storage.list_all().await?.map_or(Ok(()), |files| same(sorted(files), all))
}

/// More files than one page of an S3 listing, or one bulk delete, holds.
async fn long_listings(storage: &dyn Storage) -> Checked {
    let folder = Path::parse("many")?;
    let expected: Vec<_> = (0..1050).map(|index| format!("file-{index:04}")).collect();
    let files = paths(expected.iter().map(|name| format!("many/{name}")))?;
    let puts = Vec::from_iter(files.iter().map(|file| storage.put_hint(file, Bytes::new())));
    stream::iter(puts).buffer_unordered(16).try_collect::<()>().await?;
    same(&names(storage, &folder, "").await?, &expected)?;
    same(names(storage, &folder, "file-10").await?, &expected[1000..])?;
    same(sorted(storage.list_after(&folder, &expected[9]).await?), &expected[10..])?;
    if let Some(all) = storage.list_all().await? {
        same(sorted(all), Vec::from_iter(files.iter().map(Path::as_str)))?;
    }
    storage.delete_all(&files[1..]).await?;
    same(names(storage, &folder, "").await?, &expected[..1])
}

async fn literal_names(storage: &dyn Storage) -> Checked {
    // Escaping or unescaping any of these, once too often, gives another or breaks a request.
    let mut literals =
        ["p=a%2Fb c+é#1", "%25", "%", "a b", "a+b", "a%20b", "&amp;<'>", "?x=1", "~[{*}]", " 表 "];
    literals.sort_unstable();
    let files = paths(literals.map(|name| format!("names/{name}/{name}")))?;
    for (name, file) in literals.iter().zip(&files) {
        ensure_created(storage, file, (*name).into()).await?;
    }
    let mut folders = storage.list(&Path::parse("names")?, "").await?.folders;
    folders.sort();
    same(folders, literals)?;
    for (name, file) in literals.iter().zip(&files) {
        same(read(storage, file.as_str()).await?, *name)?;
        same(names(storage, &file.parent(), name).await?, [*name])?;
    }
    storage.delete(&files[0]).await?;
    storage.delete_all(&files[1..]).await?;
    for file in &files {
        ensure_absent(storage, file.as_str()).await?;
    }
    Ok(())
}
