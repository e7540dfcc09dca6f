//! The addresses of tables in each cloud. No message here shows one: it may hold a secret.

use lakelatch_protocol::storage::{Path, Result, StorageError, StorageErrorKind};

/// Whose protocol a store speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cloud {
    S3,
    Azure,
    Gcs,
}

impl Cloud {
    pub(crate) const ALL: [Self; 3] = [Self::S3, Self::Azure, Self::Gcs];

    pub(crate) const fn name(self) -> &'static str {
        match self {
            Self::S3 => "S3",
            Self::Azure => "Azure",
            Self::Gcs => "GCS",
        }
    }

    /// How the names of its variables start, in lower case. Those of options may start so too.
    pub(crate) fn setting_prefix(self) -> &'static str {
        match self {
            Self::S3 => "aws_",
            Self::Azure => "azure_",
            Self::Gcs => "google_",
        }
    }

    /// Where a user gives the keys.
    pub(crate) fn key_settings(self) -> &'static str {
        match self {
            Self::S3 => {
                "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_SESSION_TOKEN, the AWS profile"
            }
            Self::Azure => "AZURE_STORAGE_ACCOUNT_NAME and the AZURE_* variables with its key",
            Self::Gcs => "GOOGLE_APPLICATION_CREDENTIALS and the other GOOGLE_* variables",
        }
    }

    pub(crate) fn endpoint_variable(self) -> &'static str {
        match self {
            Self::S3 => "AWS_ENDPOINT_URL",
            Self::Azure => "AZURE_STORAGE_ENDPOINT",
            Self::Gcs => "GOOGLE_BASE_URL",
        }
    }

    fn form(self) -> &'static str {
        match self {
            Self::S3 => "s3://bucket/prefix",
            Self::Azure => {
                "az://container/prefix or abfss://container@account.dfs.core.windows.net/prefix"
            }
            Self::Gcs => "gs://bucket/prefix",
        }
    }
}

pub(crate) struct Address<'a> {
    pub(crate) cloud: Cloud,
    scheme: String,
    /// On Azure a container, which `@` and its account's host may follow.
    pub(crate) bucket: &'a str,
    pub(crate) prefix: Path,
}

impl<'a> Address<'a> {
    pub(crate) fn parse(url: &'a str) -> Result<Self> {
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let (cloud, scheme, rest) = match scheme.to_ascii_lowercase().as_str() {
            "s3" | "s3a" => (Cloud::S3, "s3".into(), rest),
            "gs" => (Cloud::Gcs, "gs".into(), rest),
            it @ ("az" | "azure" | "abfs" | "abfss" | "wasb" | "wasbs") => {
                (Cloud::Azure, it.into(), rest)
            }
            _ => (Cloud::S3, String::new(), ""),
        };
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let is_valid = match bucket.split_once('@').filter(|_| cloud == Cloud::Azure) {
            Some((container, host)) => {
                let domains = [".core.windows.net", ".fabric.microsoft.com"];
                [container, host].into_iter().all(is_plain_name)
                    && domains.iter().any(|domain| host.ends_with(domain))
            }
            None => is_plain_name(bucket),
        };
        if !is_valid || prefix.contains('?') {
            let message = format!(
                "the table's address is not of the form {}; the endpoint and the keys go in \
                 options or {}* variables, not in the address",
                cloud.form(),
                cloud.setting_prefix().to_ascii_uppercase()
            );
            return Err(StorageError::new(StorageErrorKind::InvalidPath, message));
        }
        Ok(Self { cloud, scheme, bucket, prefix: parse_prefix(prefix)? })
    }

    pub(crate) fn location(&self) -> String {
        let Self { scheme, bucket, prefix, .. } = self;
        format!("{scheme}://{bucket}/{prefix}").trim_end_matches('/').to_owned()
    }
}

pub(crate) fn parse_prefix(prefix: &str) -> Result<Path> {
    match prefix.trim_end_matches('/') {
        "" => Ok(Path::root()),
        prefix => Path::parse(prefix).map_err(|_| {
            let message = "the table's prefix has an empty, `.` or `..` segment, a backslash or a \
                           control code: use plain names joined by `/`";
            StorageError::new(StorageErrorKind::InvalidPath, message)
        }),
    }
}

/// Whether a bucket or a region can stand in a URL as it is.
pub(crate) fn is_plain_name(name: &str) -> bool {
    name.len() <= 255
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}
