//! Keeps credentials out of messages.

const HIDDEN: &str = "***";

/// Shorter values are no real credentials, and hiding them would garble the message.
const SHORTEST_SECRET: usize = 6;

/// The credentials that a store may have been given, by option or by the environment.
#[derive(Clone)]
pub(super) struct Secrets(Vec<String>);

impl Secrets {
    pub(super) fn new(options: &[(String, String)]) -> Self {
        let environment = std::env::vars_os()
            .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
            .filter(|(name, _)| ["AWS_", "AZURE_", "GOOGLE_"].iter().any(|prefix| name.starts_with(prefix)));
        let is_secret = |name: &str| ["key", "secret", "token", "password"].iter().any(|word| name.contains(word));
        let secrets = options.iter().cloned().chain(environment);
        let secrets = secrets.filter(|(name, value)| is_secret(&name.to_lowercase()) && value.len() >= SHORTEST_SECRET);
        Self(secrets.map(|(_, value)| value).collect())
    }

    /// A store's error message, made safe to show.
    ///
    /// Services echo the signed request in their XML replies, session tokens included, and a URL may
    /// hold a signature. So only the reply's code and message are kept, and URLs are cut, even where
    /// the credentials are a host's and unknown here.
    pub(super) fn scrub(&self, message: &str) -> String {
        let message = match message.find("<?xml").or(message.find("<Error>")) {
            Some(start) => {
                let element = |name| message.split_once(&format!("<{name}>"))?.1.split(['<', '\n']).next();
                let kept: Vec<_> = ["Code", "Message"].into_iter().filter_map(element).collect();
                format!("{}{}", &message[..start], kept.join(": "))
            }
            None => message.to_owned(),
        };
        let message = message.split(' ').map(without_credentials).collect::<Vec<_>>().join(" ");
        self.0.iter().fold(message, |message, secret| message.replace(secret, HIDDEN))
    }
}

/// A URL, well formed or not, without its password and its query. Any other text is unchanged.
pub(super) fn without_credentials(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://") else { return url.to_owned() };
    let (login, rest) = match rest.rsplit_once('@') {
        // A colon after the first slash belongs to a path, and a login without one is an Azure container.
        Some((login, rest)) if login.split('/').next().is_some_and(|user| user.contains(':')) => ("***@", rest),
        _ => ("", rest),
    };
    match rest.split_once('?') {
        Some((rest, _)) => format!("{scheme}://{login}{rest}?{HIDDEN}"),
        None => format!("{scheme}://{login}{rest}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn urls_lose_passwords_and_queries_only() {
        assert_eq!(without_credentials("s3://me:pa/ss@bucket/t"), "s3://***@bucket/t");
        assert_eq!(without_credentials("az://box/t?sig=abc"), "az://box/t?***");
        for plain in ["abfs://box@account.example/t", "s3://bucket/12:00@noon", "a:b@c?d"] {
            assert_eq!(without_credentials(plain), plain);
        }
    }

    #[test]
    fn replies_keep_their_code_and_message_only() {
        let secrets = Secrets::new(&[("secret_access_key".into(), "hunter22".into())]);
        let reply = "GET http://host/t?sig=abc as hunter22: <?xml version=\"1.0\"?><Error><Code>Denied</Code>\
                     <Message>No entry</Message><CanonicalRequest>token:xyz</CanonicalRequest></Error>";
        assert_eq!(secrets.scrub(reply), "GET http://host/t?*** as ***: Denied: No entry");
    }
}
