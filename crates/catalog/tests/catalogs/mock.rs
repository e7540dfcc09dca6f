//! An HTTP server on loopback that gives scripted replies and records its requests.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex};

use lakelatch_catalog::Service;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::support::{Pairs, service};

pub(crate) enum Reply {
    Whole {
        status: u16,
        headers: String,
        body: String,
    },
    /// These bytes, and then the end of the connection.
    Raw(String),
    Silence,
}

pub(crate) fn reply(status: u16, body: impl ToString) -> Reply {
    Reply::Whole { status, headers: String::new(), body: body.to_string() }
}

pub(crate) fn error(status: u16, kind: &str, message: &str) -> Reply {
    reply(status, json!({ "error": { "type": kind, "message": message, "code": status } }))
}

/// A configuration that says nothing.
pub(crate) fn config() -> Reply {
    reply(200, json!({ "defaults": {}, "overrides": {} }))
}

/// A table whose metadata is at `location`, with `more` fields.
pub(crate) fn table(location: &str, mut more: Value) -> Reply {
    more["metadata-location"] = location.into();
    more["metadata"] = json!({ "location": "s3://lake/t" });
    reply(200, more)
}

pub(crate) fn plain_table() -> Reply {
    table("0", json!({}))
}

impl Reply {
    pub(crate) fn with(mut self, name: &str, value: &str) -> Self {
        if let Self::Whole { headers, .. } = &mut self {
            *headers += &format!("{name}: {value}\r\n");
        }
        self
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Request {
    /// The method and the target.
    pub(crate) line: String,
    pub(crate) headers: BTreeMap<String, String>,
    pub(crate) body: String,
}

#[derive(Default)]
struct State {
    script: VecDeque<Reply>,
    requests: Vec<Request>,
}

pub(crate) struct Mock {
    pub(crate) url: String,
    state: Arc<Mutex<State>>,
}

impl Mock {
    /// Gives the replies in order, and 418 from then on.
    pub(crate) async fn start(replies: impl IntoIterator<Item = Reply>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let mock = Self { url, state: Arc::default() };
        mock.then(replies);
        let state = mock.state.clone();
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                tokio::spawn(serve(BufReader::new(stream), state.clone()));
            }
        });
        mock
    }

    pub(crate) fn then(&self, replies: impl IntoIterator<Item = Reply>) {
        self.state.lock().unwrap().script.extend(replies);
    }

    pub(crate) fn catalog(&self, options: Pairs) -> Arc<dyn Service> {
        service(&self.url, options)
    }

    pub(crate) fn requests(&self) -> Vec<Request> {
        self.state.lock().unwrap().requests.clone()
    }

    pub(crate) fn lines(&self) -> Vec<String> {
        self.requests().into_iter().map(|request| request.line).collect()
    }

    /// One header of each request, or `-`.
    pub(crate) fn header(&self, name: &str) -> Vec<String> {
        let header = |mut request: Request| request.headers.remove(name).unwrap_or("-".into());
        self.requests().into_iter().map(header).collect()
    }
}

async fn read(stream: &mut BufReader<TcpStream>) -> Option<Request> {
    let mut lines = (&mut *stream).lines();
    let line = lines.next_line().await.ok()??.split(" HTTP/").next()?.to_owned();
    let mut headers = BTreeMap::new();
    while let Some((name, value)) = lines.next_line().await.ok()??.split_once(": ") {
        headers.insert(name.to_ascii_lowercase(), value.to_owned());
    }
    let mut body = vec![0; headers.get("content-length").map_or(0, |size| size.parse().unwrap())];
    stream.read_exact(&mut body).await.ok()?;
    Some(Request { line, headers, body: String::from_utf8(body).unwrap() })
}

async fn serve(mut stream: BufReader<TcpStream>, state: Arc<Mutex<State>>) -> Option<()> {
    loop {
        let request = read(&mut stream).await?;
        let next = {
            let mut state = state.lock().unwrap();
            state.requests.push(request);
            state.script.pop_front().unwrap_or_else(|| reply(418, ""))
        };
        match next {
            Reply::Whole { status, headers, body } => {
                let size = body.len();
                let text =
                    format!("HTTP/1.1 {status} -\r\ncontent-length: {size}\r\n{headers}\r\n{body}");
                stream.write_all(text.as_bytes()).await.ok()?;
            }
            Reply::Raw(text) => return stream.write_all(text.as_bytes()).await.ok(),
            Reply::Silence => std::future::pending().await,
        }
    }
}
