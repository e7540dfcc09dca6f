//! Tables with streams, whose stamps and ledger nodes have version 2.

use std::path::Path;

use lakelatch::{Depth, ErrorKind, Offsets, Retention, TableFormat};
use lakelatch_protocol::Limits;

use crate::support::{Site, kind, on_both_formats, rows};

async fn write(format: TableFormat) -> Site {
    let mut site = Site::of(format);
    site.limits = Limits { inline_max: 2, records_max: 3, ..Limits::default() };
    let table = site.open().await;
    let (orders, dropped) = (table.stream("orders").unwrap(), table.stream("dropped").unwrap());
    dropped.write(rows(&[0]), [("a", 0..1)]).await.unwrap();
    dropped.drop().await.unwrap();
    orders.seek([("b", 7)]).await.unwrap();
    let offsets = [Offsets::new("a", 10..12).note("é"), Offsets::new("c", 0..0)];
    orders.write(rows(&[1, 2]), offsets).await.unwrap();
    drop(orders.prepare(rows(&[9]), [("a", 12..13)]).await.unwrap());
    site
}

async fn verify(site: &Site) {
    let table = site.builder().0.open().await.unwrap();
    assert_eq!(table.check(Depth::Rows).await.unwrap(), []);
    assert_eq!(Vec::from_iter(table.streams().await.unwrap().into_keys()), ["orders"]);
    let orders = table.stream("orders").unwrap();
    let sources = orders.sources().await.unwrap();
    let found =
        sources.iter().map(|(name, it)| (&**name, it.first, it.position, it.note.as_deref()));
    assert_eq!(
        Vec::from_iter(found),
        [("a", 10, 12, Some("é")), ("b", 7, 7, None), ("c", 0, 0, None)]
    );
    assert!(orders.write(rows(&[1]), [("a", 10..11)]).await.unwrap().replayed);
    assert_eq!(kind(orders.write(rows(&[2, 3]), [("a", 11..13)]).await), ErrorKind::Position);
    orders.write(rows(&[3]), [("a", 12..13)]).await.unwrap();
    // That has passed the batch which was left open.
    assert_eq!(table.maintain(Some(Retention::last(1))).await.unwrap().cleaned.files.len(), 1);
    assert_eq!((site.ids().await, site.paths("data-").len()), (vec![0, 1, 2, 3], 3));
}

async fn the_frozen_streams_go_on(format: TableFormat) {
    let mut site = Site::of(format);
    // A handle that drew the same numbers as the sample's would take its commits for its own.
    drop(site.builder());
    site.store =
        super::in_memory(&super::version_1().with_file_name("streams").join(format.as_str()));
    verify(&site).await;
}

/// With `LAKELATCH_FREEZE` set, this is the program that wrote them.
async fn the_streams_of_this_version_would_pass_as_frozen(format: TableFormat) {
    let site = write(format).await;
    if let Some(folder) = std::env::var_os("LAKELATCH_FREEZE") {
        let files = site.files().into_iter().map(|(path, bytes)| (bytes, path));
        super::put_files(files, &Path::new(&folder).join("streams").join(format.as_str()));
    }
    verify(&site).await;
}

on_both_formats!(the_frozen_streams_go_on, the_streams_of_this_version_would_pass_as_frozen);
