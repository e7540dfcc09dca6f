//! What goes over the wire, and what each reply is taken to mean.

use std::time::Duration;

use bytes::Bytes;
use lakelatch_protocol::storage::StorageErrorKind::{NotFound, Permanent, Transient, Unsupported};
use lakelatch_protocol::storage::{Path, Put, Storage};
use tokio::net::TcpSocket;
use tokio::time::Instant;

use super::mock::{Mock, Reply, bucket_at, error, ok, storage_at};
use super::{assert_error, path};
use crate::failure::{Meaning, RequestFailure};
use crate::retry::{PATIENCE_DEFAULT, Patience};
use crate::upload::PART_BYTES;

fn page(keys: &[&str], rest: &str) -> Reply {
    let time = "<LastModified>2026-01-01T00:00:00Z</LastModified>";
    let object = |key| format!("<Contents><Key>{key}</Key><Size>0</Size>{time}</Contents>");
    let objects: String = keys.iter().map(object).collect();
    ok(&format!("<ListBucketResult>{objects}{rest}</ListBucketResult>"))
}

fn upload_started() -> Reply {
    ok("<InitiateMultipartUploadResult><UploadId>u</UploadId></InitiateMultipartUploadResult>")
}

fn two_parts() -> Bytes {
    vec![0; PART_BYTES + 1].into()
}

#[tokio::test]
async fn a_put_if_absent_is_sent_once_whatever_the_reply() {
    let busy = "busy or failing";
    for (reply, expected, failure) in [
        (ok(""), "Created", None),
        (error(412, "PreconditionFailed"), "Exists", None),
        (error(409, "ConditionalRequestConflict"), "Exists", None),
        (error(401, "Unauthorized"), "Refused", Some((Permanent, "AWS_ACCESS_KEY_ID"))),
        (error(403, "SignatureDoesNotMatch"), "Refused", Some((Permanent, "AWS_SECRET"))),
        (error(403, "AccessDenied"), "Refused", Some((Permanent, "HTTP 403 AccessDenied"))),
        (error(403, "RequestTimeTooSkewed"), "Refused", Some((Permanent, "clock"))),
        (error(404, "NoSuchBucket"), "Refused", Some((Permanent, "bucket does not exist"))),
        (error(404, "NoSuchKey"), "Unknown", Some((Permanent, "NoSuchKey"))),
        (error(301, "PermanentRedirect"), "Unknown", Some((Permanent, "AWS_REGION"))),
        (error(400, super::mock::ACCESS_KEY), "Unknown", Some((Permanent, "HTTP 400"))),
        (error(400, "RequestTimeout"), "Unknown", Some((Transient, busy))),
        (error(429, "SlowDown"), "Unknown", Some((Transient, busy))),
        (error(500, "InternalError"), "Unknown", Some((Transient, busy))),
        (error(503, "SlowDown"), "Unknown", Some((Transient, busy))),
        (error(501, "NotImplemented"), "Unknown", Some((Unsupported, "If-None-Match"))),
        (Reply::HangUp, "Unknown", Some((Transient, "connection broke"))),
        (Reply::Reset, "Unknown", Some((Transient, "connection broke"))),
    ] {
        // The first request leaves a connection in the pool, where resending is most tempting.
        let mock = Mock::start([ok(""), reply.clone(), ok("")]).await;
        let storage = mock.storage();
        storage.put(&path("0"), "x".into()).await.unwrap();
        let put = storage.put_if_absent(&path("1"), "x".into()).await;
        assert!(format!("{put:?}").starts_with(expected), "{reply:?} gave {put:?}");
        if let (Put::Refused(error) | Put::Unknown(error), Some((kind, words))) = (&put, failure) {
            assert_error(error, kind, words);
        }
        assert_eq!(mock.requests(), ["PUT /bucket/t/0", "PUT /bucket/t/1"]);
        assert!(mock.heads.borrow()[1].contains("if-none-match: *"));
    }
}

#[tokio::test]
async fn a_put_if_absent_that_times_out_is_unknown() {
    let mock = Mock::start([Reply::Silence]).await;
    let (storage, file) = (mock.storage(), path("1"));
    let mut heads = mock.heads.clone();
    let (put, ()) = tokio::join!(storage.put_if_absent(&file, "x".into()), async {
        heads.changed().await.unwrap();
        tokio::time::pause();
    });
    assert!(matches!(put, Put::Unknown(error) if error.kind() == Transient));
    assert_eq!(mock.requests().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_closed_port_is_a_transient_refusal() {
    // Bound, so that the port stays ours, but not listening.
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let endpoint = format!("http://{}", socket.local_addr().unwrap());
    let storage = storage_at(&endpoint, &[]);
    let Put::Refused(error) = storage.put_if_absent(&path("1"), "x".into()).await else {
        panic!("not refused");
    };
    assert_error(&error, Transient, "cannot be reached");
    assert_error(&storage.list(&Path::root(), "").await.unwrap_err(), Transient, &endpoint);
}

#[tokio::test(start_paused = true)]
async fn retries_end() {
    for (meaning, tries, seconds) in [
        (Meaning::Busy, 11..=11, 2..=5),
        (Meaning::Unreachable, 9..=11, 2..=4),
        (Meaning::Denied, 1..=1, 0..=0),
    ] {
        let (started, mut sent) = (Instant::now(), 0);
        let send = || {
            sent += 1;
            async { Err::<(), _>(RequestFailure::new(meaning, "")) }
        };
        assert!(Patience::new(PATIENCE_DEFAULT).retry(send).await.is_err());
        assert!(tries.contains(&sent) && seconds.contains(&started.elapsed().as_secs()));
    }
}

fn slow_down() -> RequestFailure {
    RequestFailure::new(Meaning::Busy, "SlowDown")
}

#[tokio::test(start_paused = true)]
async fn a_minute_of_slowing_down_is_ridden_out_and_the_patience_is_spent_once() {
    let (patience, started) = (Patience::new(PATIENCE_DEFAULT), Instant::now());
    let send =
        || async { if started.elapsed().as_secs() < 60 { Err(slow_down()) } else { Ok(()) } };
    assert!(patience.retry(send).await.is_ok());

    let started = Instant::now();
    for _ in 0..9 {
        assert!(patience.retry(|| async { Ok::<_, RequestFailure>(()) }).await.is_ok());
        assert!(patience.retry(|| async { Err::<(), _>(slow_down()) }).await.is_err());
    }
    assert!((90..=95).contains(&started.elapsed().as_secs()));
}

#[tokio::test(start_paused = true)]
async fn eight_conditional_puts_that_are_slowed_down_take_the_whole_patience() {
    let (patience, started) = (Patience::new(PATIENCE_DEFAULT), Instant::now());
    for _ in 0..8 {
        patience.after_conditional_put(true).await;
    }
    assert_eq!(started.elapsed().as_secs(), 90);
    patience.after_conditional_put(false).await;
    patience.after_conditional_put(true).await;
    assert_eq!(started.elapsed().as_secs(), 90);
}

#[tokio::test]
async fn the_patience_is_an_option() {
    let mock = Mock::start([error(503, "SlowDown")]).await;
    let storage = storage_at(&mock.endpoint, &[("patience", "0s")]);
    assert_error(&storage.get(&path("1"), 1).await.unwrap_err(), Transient, "option patience");
    assert_eq!(mock.requests().len(), 1);
}

#[tokio::test]
async fn a_store_without_bulk_deletes_gets_single_ones() {
    let mock = Mock::start([error(501, "NotImplemented"), ok("")]).await;
    mock.storage().delete_all(&[path("1"), path("2")]).await.unwrap();
    let mut requests = mock.requests();
    requests.sort();
    assert_eq!(requests[..2], ["DELETE /bucket/t/1", "DELETE /bucket/t/2"]);
}

#[tokio::test]
async fn a_directory_bucket_is_asked_only_for_whole_folders() {
    let mock = Mock::start([page(&["t/a/y", "t/a/x-2", "t/a/x-1"], "")]).await;
    let storage = bucket_at("b--use1-az4--x-s3", &mock.endpoint, &[]);
    assert_eq!(storage.list(&path("a"), "x-").await.unwrap().files.len(), 2);
    assert_eq!(storage.list_after(&path("a"), "x-2").await.unwrap()[0].name, "y");
    for request in mock.requests() {
        assert!(
            request.ends_with("prefix=t%2Fa%2F") && !request.contains("start-after"),
            "{request}"
        );
    }
}

#[tokio::test]
async fn a_key_that_cannot_be_spelled_stops_only_the_listing_of_everything() {
    let storage = Mock::start([page(&["t/a//b"], "")]).await.storage();
    assert_eq!(storage.list_all().await.unwrap(), None);
}

#[tokio::test]
async fn every_other_request_outlasts_each_kind_of_fault() {
    let deleted = ok("<DeleteResult><Deleted><Key>t/1</Key></Deleted></DeleteResult>");
    let answers = [ok("body"), ok("body"), ok(""), ok(""), deleted, page(&["t/1"], "")];
    for fault in [error(503, "SlowDown"), Reply::HangUp, Reply::Reset] {
        let mock = Mock::start(answers.iter().flat_map(|ok| [fault.clone(), ok.clone()])).await;
        let (storage, file) = (mock.storage(), path("1"));
        assert_eq!(storage.get(&file, 4).await.unwrap(), "body");
        assert_eq!(storage.size(&file).await.unwrap(), 4);
        storage.put_new(&file, "x".into()).await.unwrap();
        storage.delete(&file).await.unwrap();
        storage.delete_all(&[file, path("2")]).await.unwrap();
        assert_eq!(storage.list(&Path::root(), "").await.unwrap().files.len(), 1);
        let requests = mock.requests();
        let methods: Vec<_> = requests.iter().filter_map(|line| line.split(' ').next()).collect();
        assert_eq!(
            methods,
            ["GET", "HEAD", "PUT", "DELETE", "POST", "GET"].map(|one| [one; 2]).concat()
        );
    }
    let cut = Reply::CutShort("<List".into());
    let storage = Mock::start([cut.clone(), ok("body"), cut, page(&["t/1"], "")]).await.storage();
    assert_eq!(storage.get(&path("1"), 100).await.unwrap(), "body");
    assert_eq!(storage.list(&Path::root(), "").await.unwrap().files.len(), 1);
}

#[tokio::test]
async fn a_bulk_delete_heeds_errors_inside_a_success() {
    let failed = |code: &str| {
        let fields = format!("<Key>t/1</Key><Code>{code}</Code><Message>AWS4</Message>");
        ok(&format!("<DeleteResult><Error>{fields}</Error></DeleteResult>"))
    };
    let mock = Mock::start([failed("InternalError"), failed("AccessDenied")]).await;
    let error = mock.storage().delete_all(&[path("1")]).await.unwrap_err();
    assert_error(&error, Permanent, "access is denied");
    assert_eq!(mock.requests().len(), 2);
}

#[tokio::test]
async fn only_a_missing_key_is_absent() {
    let file = path("1");
    let storage = Mock::start([error(404, "NoSuchKey")]).await.storage();
    assert_error(&storage.get(&file, 1).await.unwrap_err(), NotFound, "s3://bucket/t/1");
    assert_error(&storage.size(&file).await.unwrap_err(), NotFound, "does not exist");
    for (reply, words) in [
        (error(404, "NoSuchBucket"), "bucket does not exist"),
        (error(403, "InvalidAccessKeyId"), "does not accept the keys"),
        (
            Reply::Whole(404, "<html>nothing here</html>".into()),
            "does not answer as an object store",
        ),
    ] {
        let storage = Mock::start([reply]).await.storage();
        for error in [
            storage.get(&file, 1).await.unwrap_err(),
            storage.get_range(&file, 0..1).await.unwrap_err(),
            storage.size(&file).await.unwrap_err(),
            storage.list(&Path::root(), "").await.unwrap_err(),
            storage.put(&file, "x".into()).await.unwrap_err(),
            storage.delete(&file).await.unwrap_err(),
            storage.delete_all(std::slice::from_ref(&file)).await.unwrap_err(),
            storage.verify().await.unwrap_err(),
        ] {
            assert_error(&error, Permanent, words);
        }
    }
}

#[tokio::test]
async fn a_listing_sends_its_prefix_and_follows_pages() {
    let folder = "<CommonPrefixes><Prefix>t/a/x-d/</Prefix></CommonPrefixes>";
    let more = format!("{folder}<NextContinuationToken>n</NextContinuationToken>");
    let mock = Mock::start([page(&["t/a/", "t/a/x-1"], &more), page(&["t/a/x-2"], folder)]).await;
    let listing = mock.storage().list(&path("a"), "x-").await.unwrap();
    let names: Vec<_> = listing.files.iter().map(|file| file.name.as_str()).collect();
    assert_eq!((names, listing.folders), (vec!["x-1", "x-2"], vec!["x-d".to_owned()]));
    let query = "delimiter=%2F&list-type=2&prefix=t%2Fa%2Fx-";
    let expected =
        [format!("GET /bucket?{query}"), format!("GET /bucket?continuation-token=n&{query}")];
    assert_eq!(mock.requests(), expected);

    for not_s3 in [ok("<html><body>Console</body></html>"), page(&[], &more)] {
        let error = Mock::start([not_s3]).await.storage().list(&path("a"), "").await.unwrap_err();
        assert_error(&error, Permanent, "does not answer as an object store");
    }
}

#[tokio::test]
async fn verifying_takes_only_a_412_as_proof_and_takes_it_once() {
    let (taken, conflict) = (error(412, "PreconditionFailed"), error(409, "Conflict"));
    for (replies, is_honoured) in [
        (vec![taken.clone()], true),
        (vec![ok(""), taken.clone()], true),
        (vec![Reply::HangUp, conflict.clone(), taken], true),
        (vec![ok(""), ok("")], false),
        (vec![conflict.clone(), ok(""), conflict, Reply::HangUp, ok("")], false),
    ] {
        let mock = Mock::start(replies.clone()).await;
        let storage = mock.storage();
        if is_honoured {
            tokio::try_join!(storage.verify(), storage.verify()).unwrap();
        } else {
            assert_error(&storage.verify().await.unwrap_err(), Unsupported, "If-None-Match");
        }
        let probe = "PUT /bucket/t/_lakelatch/put-if-absent-probe";
        assert_eq!(mock.requests(), vec![probe; replies.len()]);
    }
}

#[tokio::test]
async fn a_file_of_one_part_is_one_put() {
    let mock = Mock::start([ok("")]).await;
    mock.storage().put_new(&path("p=a%2Fb é"), vec![0; PART_BYTES].into()).await.unwrap();
    assert_eq!(mock.requests(), ["PUT /bucket/t/p%3Da%252Fb%20%C3%A9"]);
}

#[tokio::test]
async fn a_completion_whose_reply_is_lost_succeeds_only_if_the_file_is_there() {
    let gone = error(404, "NoSuchUpload");
    let lost = [upload_started(), ok(""), ok(""), Reply::Reset, gone];
    let stored = ok(&"x".repeat(PART_BYTES + 1));
    let mock = Mock::start(lost.iter().cloned().chain([stored])).await;
    mock.storage().put_new(&path("1"), two_parts()).await.unwrap();
    assert_eq!(mock.requests().last().unwrap(), "HEAD /bucket/t/1");

    let mock = Mock::start(lost.into_iter().chain([error(404, "NoSuchKey")])).await;
    let error = mock.storage().put_new(&path("1"), two_parts()).await.unwrap_err();
    assert_error(&error, Permanent, "dropped the upload");
}

#[tokio::test]
async fn a_failed_or_dropped_upload_is_aborted() {
    let abort = "DELETE /bucket/t/1?uploadId=u";
    let mock = Mock::start([upload_started(), error(403, "AccessDenied")]).await;
    let mut upload = mock.storage().upload(&path("1")).await.unwrap();
    let error = upload.write(vec![0; 3 * PART_BYTES + 1].into()).await.unwrap_err();
    assert_error(&error, Permanent, "access is denied");
    assert_error(&upload.finish().await.unwrap_err(), Permanent, "earlier write");
    let requests = mock.requests();
    assert!(requests.contains(&abort.to_owned()));
    assert!(!requests.iter().any(|line| line.contains("partNumber=3")), "too many in flight");

    let mut mock = Mock::start([upload_started(), ok("")]).await;
    let mut upload = mock.storage().upload(&path("1")).await.unwrap();
    upload.write(two_parts()).await.unwrap();
    drop(upload);
    mock.heads.wait_for(|heads| heads.iter().any(|head| head.starts_with(abort))).await.unwrap();
}

#[tokio::test]
async fn a_large_body_gets_time_to_arrive_and_a_small_one_does_not() {
    let mock = Mock::start([Reply::Late(Duration::from_millis(300))]).await;
    let storage = storage_at(&mock.endpoint, &[("read_timeout", "50ms")]);
    assert!(matches!(
        storage.put_if_absent(&path("a"), vec![0; 1 << 20].into()).await,
        Put::Created
    ));

    let mock = Mock::start([Reply::Silence]).await;
    for size in [1, 1 << 20] {
        let (storage, file, mut heads) = (mock.storage(), path("a"), mock.heads.clone());
        heads.mark_unchanged();
        let (put, started) =
            tokio::join!(storage.put_if_absent(&file, vec![0; size].into()), async {
                heads.changed().await.unwrap();
                tokio::time::pause();
                Instant::now()
            });
        assert!(matches!(put, Put::Unknown(error) if error.kind() == Transient));
        assert_eq!(started.elapsed() > Duration::from_secs(60), size > 1);
        tokio::time::resume();
    }
}

#[tokio::test]
async fn a_redirect_names_the_buckets_region() {
    let storage = Mock::start([Reply::Moved("eu-west-3")]).await.storage();
    let error = storage.get(&path("a"), 9).await.unwrap_err();
    assert_error(&error, Permanent, "its region is eu-west-3); set AWS_REGION");
}
