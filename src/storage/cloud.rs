//! Builds the clients for S3, Google Cloud Storage and Azure.

use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{ObjectStore, RetryConfig};
use url::Url;

/// The store for `url`, set up from the environment and then from `options`. Makes no request.
pub(super) fn build(url: &Url, options: &[(String, String)]) -> Result<Arc<dyn ObjectStore>, String> {
    // Outlasts a burst of throttling, yet reports a dead endpoint within seconds.
    let retry = RetryConfig { max_retries: 6, retry_timeout: Duration::from_secs(60), ..RetryConfig::default() };
    macro_rules! build {
        ($builder:ty, $prefix:literal) => {{
            let environment = std::env::vars_os().filter_map(|(name, value)| {
                Some((name.into_string().ok().filter(|name| name.starts_with($prefix))?, value.into_string().ok()?))
            });
            for (name, value) in environment.chain(options.iter().cloned()) {
                check_value(&name, &value)?;
            }
            let mut builder = <$builder>::from_env().with_url(url.as_str()).with_retry(retry);
            for (name, value) in options {
                builder = builder.with_config(config_key(name)?, value);
            }
            Ok(Arc::new(builder.build().map_err(|error| error.to_string())?))
        }};
    }
    match url.scheme() {
        "s3" | "s3a" => build!(AmazonS3Builder, "AWS_"),
        "gs" => build!(GoogleCloudStorageBuilder, "GOOGLE_"),
        "az" | "azure" | "abfs" | "abfss" | "adl" => build!(MicrosoftAzureBuilder, "AZURE_"),
        scheme => Err(format!("no object store is registered for {scheme}://; s3://, gs:// and az:// are built in")),
    }
}

/// Reads `region`, `aws_region` and `aws.region` alike.
fn config_key<Key: FromStr>(name: &str) -> Result<Key, String> {
    let lower = name.to_lowercase();
    let bare = lower.split_once('.').map_or(&*lower, |(_, bare)| bare);
    (lower.replace('.', "_").parse().or_else(|_| bare.parse())).map_err(|_| format!("unknown storage option '{name}'"))
}

/// Refuses the values that would make a client panic when it builds a request.
fn check_value(name: &str, value: &str) -> Result<(), String> {
    let lower = name.to_lowercase();
    let ends_with = |endings: &[&str]| endings.iter().any(|ending| lower.ends_with(ending));
    if ends_with(&["endpoint", "endpoint_url", "endpoint_url_s3"]) && !lower.contains("use_") {
        let is_http = Url::parse(value).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        if !is_http || value.contains(char::is_whitespace) {
            return Err(format!("'{name}' must be a URL that starts with http:// or https://"));
        }
    }
    if ends_with(&["key_id", "token", "region", "account_name"]) && !value.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(format!("'{name}' holds a space, a line break or another character that it cannot have"));
    }
    Ok(())
}
