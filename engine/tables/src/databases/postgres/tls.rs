//! TLS to a PostgreSQL server, checked as libpq checks it.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{CertificateError, DigitallySignedStruct, SignatureScheme};

use super::settings::Settings;
use crate::Result;
use crate::error::{ErrorKind, FailingAs, failed};

pub fn config(settings: &Settings, mode: &str) -> Result<rustls::ClientConfig> {
    #[expect(deprecated, reason = "the other provider needs CMake to build, and adds only post-quantum key exchange")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let certificates = |path: &PathBuf| {
        CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>).failing_as(
            ErrorKind::Database,
            "read",
            path.display(),
        )
    };
    let (mut roots, mut named) = (rustls::RootCertStore::empty(), Vec::new());
    match settings.file("sslrootcert", ".postgresql/root.crt") {
        Some(path) if path.as_os_str() != "system" => {
            named = certificates(&path)?;
            if roots.add_parsable_certificates(named.clone()).0 == 0 && !matches!(mode, "disable" | "allow" | "prefer")
            {
                return Err(failed!(Database, "{} holds no root certificate in PEM form", path.display()));
            }
        }
        path if path.is_some() || mode == "verify-full" => {
            _ = roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs)
        }
        _ => {}
    }
    let checks_chain = mode.starts_with("verify") || (mode == "require" && !roots.is_empty());
    let chain =
        checks_chain.then(|| WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build());
    let chain = chain
        .transpose()
        .map_err(|_| failed!(Database, "sslmode={mode} needs a root certificate; name one with sslrootcert"))?;
    let checks_name = mode == "verify-full" || settings.get("sslrootcert") == Some("system");
    let needs_proof = chain.is_some() || settings.get("channel_binding") == Some("require");
    let verifier =
        Verifier { chain, named, checks_name, needs_proof, algorithms: provider.signature_verification_algorithms };
    let builder = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .failing_as(ErrorKind::Database, "set up", "TLS")?;
    let builder = builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    let Some((certificate, key)) = settings
        .file("sslcert", ".postgresql/postgresql.crt")
        .zip(settings.file("sslkey", ".postgresql/postgresql.key"))
    else {
        return Ok(builder.with_no_client_auth());
    };
    let secret = PrivateKeyDer::from_pem_file(&key).failing_as(ErrorKind::Database, "read", key.display())?;
    builder.with_client_auth_cert(certificates(&certificate)?, secret).failing_as(
        ErrorKind::Database,
        "use",
        certificate.display(),
    )
}

/// Checks as much of a certificate as the sslmode asks for.
#[derive(Debug)]
struct Verifier {
    chain: Option<Arc<WebPkiServerVerifier>>,
    named: Vec<CertificateDer<'static>>,
    checks_name: bool,
    /// Whether it matters that the server holds its certificate's key. Old certificates cannot be parsed to show that.
    needs_proof: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

type Checked<T> = std::result::Result<T, rustls::Error>;

impl Verifier {
    fn judge(&self, proof: Checked<HandshakeSignatureValid>) -> Checked<HandshakeSignatureValid> {
        if self.needs_proof { proof } else { Ok(HandshakeSignatureValid::assertion()) }
    }
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer,
        others: &[CertificateDer],
        name: &ServerName,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Checked<ServerCertVerified> {
        use CertificateError::{NotValidForName, NotValidForNameContext};
        match self.chain.as_ref().map(|chain| chain.verify_server_cert(own, others, name, ocsp, now)) {
            Some(Err(rustls::Error::InvalidCertificate(NotValidForName | NotValidForNameContext { .. })))
                if !self.checks_name =>
            {
                Ok(ServerCertVerified::assertion())
            }
            // PostgreSQL's manual makes a certificate that is its own root. Its dates were checked before this.
            Some(Err(error)) if self.named.contains(own) && format!("{error:?}").contains("CaUsedAsEndEntity") => {
                if self.checks_name {
                    rustls::client::verify_server_name(&own.try_into()?, name)?;
                }
                Ok(ServerCertVerified::assertion())
            }
            outcome => outcome.unwrap_or(Ok(ServerCertVerified::assertion())),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        self.judge(verify_tls12_signature(message, own, signed, &self.algorithms))
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer,
        signed: &DigitallySignedStruct,
    ) -> Checked<HandshakeSignatureValid> {
        self.judge(verify_tls13_signature(message, own, signed, &self.algorithms))
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
