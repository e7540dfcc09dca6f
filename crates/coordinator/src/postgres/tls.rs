//! What each `sslmode` asks of the server's certificate, as in libpq.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::error::{Error, Result};

#[derive(Debug)]
pub(super) enum Trust {
    /// The connection is encrypted, but the server is not identified.
    Anyone,
    /// Its certificate must lead to one in this file.
    Authority(String),
    /// It must also name the host. Without a file, the system's authorities count.
    Host(Option<String>),
}

impl Trust {
    /// The value of `sslrootcert` that stands for the system's authorities.
    pub(super) const SYSTEM: &str = "system";

    pub(super) fn signed_by(root: Option<String>) -> Self {
        root.map_or(Self::Anyone, Self::Authority)
    }

    pub(super) fn connector(&self) -> Result<MakeRustlsConnect> {
        let roots = match self {
            Self::Anyone => None,
            Self::Authority(file) => Some(roots(file)?),
            Self::Host(file) => Some(roots(file.as_deref().unwrap_or(Self::SYSTEM))?),
        };
        #[allow(deprecated, reason = "ring has no post-quantum key exchange; see docs/storage.md")]
        let provider = Arc::new(crypto::ring::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let verifier = Verifier { roots, checks_name: matches!(self, Self::Host(_)), algorithms };
        let config = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|cause| Error::fatal(format_args!("TLS cannot be set up: {cause}")))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier))
            .with_no_client_auth();
        Ok(MakeRustlsConnect::new(config))
    }
}

fn roots(file: &str) -> Result<RootCertStore> {
    let unusable = |cause: &dyn std::fmt::Display| {
        Error::fatal(format_args!(
            "the root certificate {file:?} cannot be used: {cause}; set sslrootcert to a PEM file"
        ))
    };
    let certificates = if file == Trust::SYSTEM {
        rustls_native_certs::load_native_certs().certs
    } else {
        let read = CertificateDer::pem_file_iter(file).and_then(Iterator::collect);
        read.map_err(|cause| unusable(&cause))?
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    if roots.is_empty() { Err(unusable(&"it holds no certificate")) } else { Ok(roots) }
}

#[derive(Debug)]
struct Verifier {
    roots: Option<RootCertStore>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let parsed = ParsedCertificate::try_from(certificate)?;
            let algorithms = self.algorithms.all;
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, chain, now, algorithms)?;
            if self.checks_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
