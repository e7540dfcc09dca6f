//! Signing requests for AWS, as Glue and S3 Tables demand.

use http::HeaderName;
use http::header::AUTHORIZATION;
use lakelatch_protocol::storage::Result;
use object_store::aws::{AwsAuthorizer, AwsCredential};
use object_store::client::HttpRequest;

use super::transport::Request;
use crate::options::{Options, text};
use crate::{permanent, store};

/// Where Iceberg's own client moves a bearer token, since the signature takes its place.
const ORIGINAL_AUTHORIZATION: HeaderName = HeaderName::from_static("original-authorization");

pub(super) struct Signer {
    keys: AwsCredential,
    service: String,
    region: String,
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Signer {
    /// The keys are the options `rest.*`, or else the store's, or else the `AWS_*` variables. No
    /// metadata service is asked.
    pub(super) fn new(options: &Options) -> Result<Option<Self>> {
        match text(options, "rest.sigv4-enabled").map(str::to_ascii_lowercase).as_deref() {
            Some("true") => {}
            None | Some("false") => return Ok(None),
            Some(_) => return Err(permanent("the option rest.sigv4-enabled is true or false")),
        }
        let store = store::of_user(options);
        let own = |key| text(options, key).map(str::to_owned);
        let stores = |key| text(&store, key).map(str::to_owned);
        let sources = [
            ["rest.access-key-id", "rest.secret-access-key", "rest.session-token"].map(own),
            ["access_key_id", "secret_access_key", "session_token"].map(stores),
            ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"].map(variable),
        ];
        let source = sources.into_iter().find(|keys| keys.iter().any(Option::is_some));
        let Some([Some(key_id), Some(secret_key), token]) = source else {
            return Err(permanent(
                "signing for the catalog needs two keys: give the options rest.access-key-id and \
                 rest.secret-access-key, or set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
            ));
        };
        let region = own("rest.signing-region").or_else(|| stores("region"));
        let region = region.or_else(|| variable("AWS_REGION").or(variable("AWS_DEFAULT_REGION")));
        let region = region.ok_or_else(|| {
            permanent("signing for the catalog needs a region: give the option rest.signing-region")
        })?;
        let service = own("rest.signing-name").unwrap_or_else(|| "execute-api".into());
        // The authorizer panics on text that cannot go into a header.
        let is_plain = |text: &String| text.bytes().all(|byte| byte.is_ascii_graphic());
        if ![&key_id, &region, &service].into_iter().chain(&token).all(is_plain) {
            return Err(permanent(
                "a key, the region or the name for signing holds a space, a line break or another \
                 character that a header cannot have; remove it",
            ));
        }
        Ok(Some(Self { keys: AwsCredential { key_id, secret_key, token }, service, region }))
    }

    pub(super) fn secrets(&self) -> impl Iterator<Item = &str> {
        let keys = &self.keys;
        [&keys.key_id, &keys.secret_key].into_iter().chain(&keys.token).map(String::as_str)
    }

    pub(super) fn sign(&self, request: &mut Request) -> Result<()> {
        let unfit = || permanent("a request to the catalog cannot be signed; check its URL");
        let mut signed = HttpRequest::new(request.body.clone().into());
        *signed.method_mut() = request.method.clone();
        *signed.uri_mut() = request.url.as_str().parse().map_err(|_| unfit())?;
        if let Some(token) = request.headers.remove(AUTHORIZATION) {
            request.headers.insert(ORIGINAL_AUTHORIZATION, token);
        }
        std::mem::swap(signed.headers_mut(), &mut request.headers);
        let authorizer = AwsAuthorizer::new(&self.keys, &self.service, &self.region);
        authorizer.try_authorize(&mut signed, None).map_err(|_| unfit())?;
        std::mem::swap(signed.headers_mut(), &mut request.headers);
        request.headers.values_mut().for_each(|value| value.set_sensitive(true));
        Ok(())
    }
}
