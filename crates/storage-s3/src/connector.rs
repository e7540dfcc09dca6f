//! The HTTP client under each cloud's store.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use object_store::ClientOptions;
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
};

use crate::failure::{NoStore, OtherRegion};
use crate::slow_uploads::SlowUploads;

/// Makes one client for each set of options, so that a handle's two stores share their
/// connections and load the root certificates once.
#[derive(Clone, Default)]
pub(crate) struct Connector(Arc<Mutex<HashMap<String, HttpClient>>>);

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        // reqwest needs a default provider. This fails if the application chose one, which stays.
        #[allow(deprecated, reason = "ring has no post-quantum key exchange; see docs/storage.md")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut clients = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        // The options have no other notion of equality.
        let key = format!("{options:?}");
        if let Some(client) = clients.get(&key) {
            return Ok(client.clone());
        }
        let client = HttpClient::new(CheckedReplies(SlowUploads::connect(options)?));
        clients.insert(key, client.clone());
        Ok(client)
    }
}

impl fmt::Debug for Connector {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Connector")
    }
}

/// `object_store` reads any XML or HTML as an empty listing, such as the page of a web console
/// on the wrong port. That would make a table look absent. It also drops the region that a
/// redirect names.
#[derive(Debug)]
struct CheckedReplies(SlowUploads);

#[async_trait]
impl HttpService for CheckedReplies {
    async fn call(&self, request: HttpRequest) -> Result<HttpResponse, HttpError> {
        let query = request.uri().query().unwrap_or_default();
        let is_listing = query.split('&').any(|pair| matches!(pair, "list-type=2" | "comp=list"));
        let response = self.0.call(request).await?;
        if let Some(region) = OtherRegion::of(&response) {
            return Err(HttpError::new(HttpErrorKind::Unknown, region));
        }
        if !is_listing || !response.status().is_success() {
            return Ok(response);
        }
        let (head, body) = response.into_parts();
        let body = body.bytes().await?;
        let text = String::from_utf8_lossy(&body);
        let roots = ["ListBucketResult", "ListObjectsV2", "EnumerationResults"];
        if !roots.iter().any(|root| text.contains(root)) {
            return Err(HttpError::new(HttpErrorKind::Decode, NoStore));
        }
        Ok(HttpResponse::from_parts(head, body.into()))
    }
}
