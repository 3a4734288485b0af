//! Where a scheduler listens.

use std::fmt;
use std::str::FromStr;

use datafusion::common::config_datafusion_err;
use datafusion::error::DataFusionError;
use url::Url;

/// A scheduler's host and port. Parses from `HOST`, `HOST:PORT`, or either after `df://` or `http://`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    /// A name or an IP address, in brackets if it is IPv6.
    pub host: String,
    /// [`Self::DEFAULT_PORT`] unless given.
    pub port: u16,
}

impl Address {
    /// Ballista's usual port for a scheduler.
    pub const DEFAULT_PORT: u16 = 50050;
}

impl FromStr for Address {
    type Err = DataFusionError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bare = text.strip_prefix("df://").or(text.strip_prefix("http://")).unwrap_or(text).trim_end_matches('/');
        let url = Url::parse(&format!("df://{bare}")).ok().filter(|_| !bare.contains(['/', '@', '?', '#']));
        let address = url.and_then(|url| {
            Some(Self { host: url.host_str()?.to_owned(), port: url.port().unwrap_or(Self::DEFAULT_PORT) })
        });
        // The text is left out, since it may hold a password.
        address.ok_or_else(|| config_datafusion_err!("a scheduler's address must be HOST:PORT or df://HOST:PORT"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_usual_spellings_and_no_others() {
        let read = |text: &str| text.parse::<Address>().ok().map(|address| address.to_string());
        for (text, address) in [("a", "a:50050"), ("df://a:1/", "a:1"), ("http://a:80", "a:80"), ("[::1]:2", "[::1]:2")]
        {
            assert_eq!(read(text).as_deref(), Some(address));
        }
        for text in ["", "a:b", "a:99999", "https://a:1", "user:secret@a:1", "a:1/path"] {
            assert_eq!(read(text), None, "{text}");
        }
    }
}
