//! A loopback HTTP server that answers from a script.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::ObjectStorage;

pub(super) const ACCESS_KEY: &str = "AKIAMOCKACCESS";
pub(super) const SECRET_KEY: &str = "mock/secret+key";

#[derive(Clone, Debug)]
pub(super) enum Reply {
    Whole(u16, String),
    /// A success whose body stops short of its stated length.
    CutShort(String),
    /// A success after this long, as if the request had taken that time to arrive.
    Late(Duration),
    /// A redirect to this region.
    Moved(&'static str),
    HangUp,
    Reset,
    Silence,
}

pub(super) fn ok(body: &str) -> Reply {
    Reply::Whole(200, body.to_owned())
}

/// An error as S3 sends it, echoing what it should not.
pub(super) fn error(status: u16, code: &str) -> Reply {
    let echo =
        format!("<Message>{ACCESS_KEY} {SECRET_KEY}</Message><StringToSign>AWS4</StringToSign>");
    Reply::Whole(status, format!("<Error><Code>{code}</Code>{echo}</Error>"))
}

type Script = Arc<Mutex<VecDeque<Reply>>>;

pub(super) struct Mock {
    pub(super) endpoint: String,
    /// The head of each request.
    pub(super) heads: watch::Receiver<Vec<String>>,
}

impl Mock {
    /// Gives the replies in order, and the last one from then on.
    pub(super) async fn start(replies: impl IntoIterator<Item = Reply>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        let script: Script = Arc::new(Mutex::new(replies.into_iter().collect()));
        let (log, heads) = watch::channel(Vec::new());
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(BufReader::new(stream), Arc::clone(&script), log.clone()));
            }
        });
        Self { endpoint, heads }
    }

    pub(super) fn storage(&self) -> ObjectStorage {
        storage_at(&self.endpoint, &[])
    }

    /// The method and target of each request.
    pub(super) fn requests(&self) -> Vec<String> {
        let heads = self.heads.borrow();
        heads.iter().map(|head| head.split(" HTTP/").next().unwrap().to_owned()).collect()
    }
}

pub(super) fn storage_at(endpoint: &str, more: &[(&str, &str)]) -> ObjectStorage {
    bucket_at("bucket", endpoint, more)
}

pub(super) fn bucket_at(bucket: &str, endpoint: &str, more: &[(&str, &str)]) -> ObjectStorage {
    let options =
        [("endpoint", endpoint), ("access_key_id", ACCESS_KEY), ("secret_access_key", SECRET_KEY)];
    super::open(&format!("s3://{bucket}/t"), &[], &[&options, more].concat()).unwrap()
}

async fn serve(
    mut stream: BufReader<TcpStream>,
    script: Script,
    log: watch::Sender<Vec<String>>,
) -> Option<()> {
    loop {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            stream.read_line(&mut head).await.ok().filter(|length| *length > 0)?;
        }
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: "));
        let length = length.map_or(0, |text| text.parse().unwrap());
        stream.read_exact(&mut vec![0; length]).await.ok()?;
        let is_head = head.starts_with("HEAD");
        log.send_modify(|heads| heads.push(head));
        let reply = {
            let mut script = script.lock().unwrap();
            if script.len() > 1 { script.pop_front() } else { script.front().cloned() }
        };
        let mut headers = String::from("ETag: \"e\"");
        let (status, body, missing) = match reply? {
            Reply::Late(delay) => {
                tokio::time::sleep(delay).await;
                (200, String::new(), 0)
            }
            Reply::Moved(region) => {
                headers = format!("x-amz-bucket-region: {region}");
                (301, String::new(), 0)
            }
            Reply::Whole(status, body) => (status, body, 0),
            Reply::CutShort(body) => (200, body, 10),
            Reply::HangUp => return None,
            Reply::Reset => return stream.get_ref().set_zero_linger().ok(),
            Reply::Silence => return std::future::pending().await,
        };
        let (length, body) = (body.len() + missing, if is_head { "" } else { &body });
        let text =
            format!("HTTP/1.1 {status} X\r\n{headers}\r\nContent-Length: {length}\r\n\r\n{body}");
        stream.write_all(text.as_bytes()).await.ok().filter(|()| missing == 0)?;
    }
}
