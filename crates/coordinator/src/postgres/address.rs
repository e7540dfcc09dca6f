//! A PostgreSQL URL, parted into what a table may store and what it may not.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use tokio_postgres::Config;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};
use url::Url;

use super::tls::Trust;
use crate::databases::Role;
use crate::error::{Error, Result};
use crate::settings::Settings;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const ESCAPED_IN_PATH: &AsciiSet = &ESCAPED.remove(b'/');
const DEFAULT_PORT: u16 = 5432;
/// PostgreSQL would cut a longer name short.
const NAME_SIZE_MAX: usize = 63;

pub(super) struct Address {
    /// Rebuilt from the parts that are known to be no secret.
    pub(super) url: String,
    pub(super) config: Config,
    pub(super) trust: Trust,
    /// The schema of our tables, if one is named.
    pub(super) schema: Option<String>,
}

#[derive(Default)]
struct Parts {
    user: Option<String>,
    password: Option<String>,
    host: Option<String>,
    port: Option<u16>,
    database: Option<String>,
    schema: Option<String>,
    mode: Option<String>,
    root: Option<String>,
}

/// No message repeats any of the URL: in a malformed one, the password may be anywhere.
fn invalid(role: Role, problem: &str) -> Error {
    Error::fatal(format_args!(
        "the {role}'s URL {problem}; write it as postgres://USER@HOST:PORT/DATABASE, with \
         special characters percent-encoded"
    ))
}

fn decode(role: Role, text: &str) -> Result<Option<String>> {
    let text = percent_decode_str(text).decode_utf8().map_err(|_| invalid(role, "is not UTF-8"))?;
    Ok(Some(text.into_owned()).filter(|text| !text.is_empty()))
}

impl Parts {
    fn parse(role: Role, text: &str) -> Result<Self> {
        let invalid = |problem| invalid(role, problem);
        let decode = |text: &str| decode(role, text);
        let url = Url::parse(text).map_err(|_| invalid("is malformed"))?;
        // A `/`, `?` or `#` in a password ends the host early, and moves the `@` behind it.
        if url.cannot_be_a_base() || url.fragment().is_some() || url.path().contains('@') {
            return Err(invalid("is malformed"));
        }
        let mut parts = Self {
            user: decode(url.username())?,
            password: decode(url.password().unwrap_or_default())?,
            host: decode(url.host_str().unwrap_or_default().trim_matches(['[', ']']))?,
            port: url.port(),
            database: decode(url.path().trim_start_matches('/'))?,
            ..Self::default()
        };
        for pair in url.query().unwrap_or_default().split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            match key {
                "user" => parts.user = decode(value)?,
                "password" => parts.password = decode(value)?,
                "host" => parts.host = decode(value)?,
                "port" => parts.port = Some(value.parse().map_err(|_| invalid("has a bad port"))?),
                "dbname" => parts.database = decode(value)?,
                "schema" => parts.schema = decode(value)?,
                "sslmode" => parts.mode = decode(value)?,
                "sslrootcert" => parts.root = decode(value)?.map(absolute),
                _ => {
                    return Err(invalid(
                        "has a parameter other than user, password, host, port, dbname, schema, \
                         sslmode and sslrootcert",
                    ));
                }
            }
        }
        Ok(parts)
    }

    fn spell(&self, host: &str, port: u16, database: &str) -> String {
        let escape = |text| utf8_percent_encode(text, ESCAPED).to_string();
        let user = self.user.as_deref().map(|user| escape(user) + "@").unwrap_or_default();
        let host = if host.contains(':') { format!("[{host}]") } else { escape(host) };
        let mut url = format!("postgres://{user}{host}:{port}/{}", escape(database));
        let parameters =
            [("schema", &self.schema), ("sslmode", &self.mode), ("sslrootcert", &self.root)];
        let parameters = parameters.into_iter().filter_map(|(key, it)| Some((key, it.as_ref()?)));
        for (separator, (key, value)) in ['?', '&', '&'].into_iter().zip(parameters) {
            url += &format!("{separator}{key}={}", utf8_percent_encode(value, ESCAPED_IN_PATH));
        }
        url
    }
}

/// A certificate's path as any working folder finds it.
fn absolute(path: String) -> String {
    let absolute = std::path::absolute(&path).ok().filter(|_| path != Trust::SYSTEM);
    absolute.and_then(|path| path.into_os_string().into_string().ok()).unwrap_or(path)
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

impl Address {
    pub(super) fn parse(role: Role, text: &str, settings: &Settings) -> Result<Self> {
        let parts = Parts::parse(role, text)?;
        // Every client must reach the same database, so these never come from its environment.
        let host = parts.host.as_deref().ok_or_else(|| invalid(role, "names no host"))?;
        let database =
            parts.database.as_deref().ok_or_else(|| invalid(role, "names no database"))?;
        let port = parts.port.unwrap_or(DEFAULT_PORT);
        let url = parts.spell(host, port, database);

        let mut config = Config::new();
        config.host(host).port(port).dbname(database).application_name("lakelatch");
        // A standby may not have the latest commits.
        config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        if let Some(user) = settings.user.clone().or(parts.user).or_else(|| variable("PGUSER")) {
            config.user(user);
        }
        let password = parts.password.or(settings.password.clone());
        if let Some(password) = password.or_else(|| variable("PGPASSWORD")) {
            config.password(password);
        }

        let root = settings.root_certificate.clone().or(parts.root);
        let root = root.or_else(|| variable("PGSSLROOTCERT"));
        let is_system = root.as_deref() == Some(Trust::SYSTEM);
        let mode = parts.mode.or_else(|| variable("PGSSLMODE"));
        let (mode, trust) = match mode.as_deref() {
            Some("disable") => (SslMode::Disable, Trust::Anyone),
            Some("verify-full") => (SslMode::Require, Trust::Host(root)),
            // Anyone can get a certificate from a public authority, so only the name proves anything.
            None | Some("prefer" | "require" | "verify-ca") if is_system => {
                (SslMode::Require, Trust::Host(root))
            }
            None | Some("prefer") => (SslMode::Prefer, Trust::signed_by(root)),
            Some("require") => (SslMode::Require, Trust::signed_by(root)),
            Some("verify-ca") if root.is_some() => (SslMode::Require, Trust::signed_by(root)),
            Some("verify-ca") => {
                return Err(Error::fatal("sslmode=verify-ca needs an sslrootcert"));
            }
            Some(_) => {
                let modes = "disable, prefer, require, verify-ca or verify-full";
                return Err(Error::fatal(format_args!("a {role}'s sslmode is {modes}")));
            }
        };
        config.ssl_mode(mode);
        let schema = settings.schema.clone().or(parts.schema);
        if schema
            .as_ref()
            .is_some_and(|it| it.is_empty() || it.len() > NAME_SIZE_MAX || it.contains('\0'))
        {
            return Err(Error::fatal(format_args!(
                "a {role}'s schema is a name of 1 to {NAME_SIZE_MAX} bytes"
            )));
        }
        Ok(Self { url, config, trust, schema })
    }
}
