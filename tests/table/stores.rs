//! Stores that misbehave, large uploads, and credentials.

use datafusion_superfile::{Error, Location, Table};

use crate::support::*;

#[tokio::test]
async fn bad_replies_are_retried_and_then_reported() {
    let site = Site::remote();
    site.create(&[&TREES]).await;
    for (fault, cause) in [(Fault::ShortBody, "short"), (Fault::BrokenBody, "injected"), (Fault::WrongBit, "checksum")]
    {
        let (table, spy) = site.open_spied().await;
        spy.once(|request| request.is_data(Method::Get), fault.clone());
        assert_eq!(contents(&table).await, contents_of(&TREES));

        let (table, spy) = site.open_spied().await;
        spy.inject(move |request| request.is_data(Method::Get).then(|| fault.clone()));
        assert_fails(contents_at(&table.last_snapshot()).await, &[".parquet", cause]);
        spy.heal();
        assert_eq!(contents(&table).await, contents_of(&TREES), "no bad reply stays cached");
    }
}

#[tokio::test]
async fn a_store_that_cannot_create_if_absent_is_read_but_not_written() {
    for fault in [Fault::NotImplemented, Fault::IgnoreCondition] {
        let site = Site::remote();
        let (location, spy) = site.spied();
        spy.inject(move |request| (request.method == Method::Create).then(|| fault.clone()));
        assert_fails(Table::create(location.clone(), definition()).await, &["only if it is absent"]);
        site.create(&[&TREES]).await;
        let table = Table::open(location).await.unwrap();
        assert_fails(table.truncate().await, &["only if it is absent"]);
        assert_eq!(contents(&table).await, contents_of(&TREES));
    }
}

#[tokio::test]
async fn a_large_file_is_uploaded_in_parts_or_not_at_all() {
    let (site, mut rng) = (Site::remote(), fastrand::Rng::with_seed(1));
    let mut noise = || {
        let mut bytes = vec![0; 1 << 20];
        rng.fill(&mut bytes);
        bytes
    };
    let images = arrow::array::BinaryArray::from_iter_values((0..18).map(|_| noise()));
    let rows = arrow::array::RecordBatch::try_from_iter([("image", std::sync::Arc::new(images) as _)]).unwrap();
    let (location, spy) = site.spied();
    let table = Table::create(location, datafusion_superfile::Definition::new(&rows.schema()).unwrap()).await.unwrap();

    spy.once(|request| request.method == Method::Multipart, Fault::Refuse);
    assert!(
        matches!(table.append(stream_of(rows.clone())).await, Err(error) if error.to_string().contains("injected"))
    );
    assert_eq!((site.names("data").await.len(), table.snapshot().await.unwrap().rows()), (0, 0));

    table.append(stream_of(rows.clone())).await.unwrap();
    let stored = scan(&site.open().await.snapshot().await.unwrap(), &["image"]).await.unwrap();
    assert!(stored.column(0) == rows.column(0));
}

#[tokio::test]
async fn locations_that_cannot_work_say_why_and_show_no_secret() {
    for (url, cause) in [
        ("s3://key:hunter22@bucket/docs", "not in the URL"),
        ("az://box/docs?sig=hunter22", "not in the URL"),
        ("file:///nowhere/run#1", "%23"),
        ("file:///nowhere/run?1", "%3F"),
        ("gopher://host/docs", "gopher://"),
        ("", "location"),
    ] {
        let location = Location::new(url);
        let error = Table::open(location.clone()).await.unwrap_err();
        let shown = format!("{location} {location:?} {error} {error:?}");
        assert!(matches!(error, Error::Invalid(_)) && shown.contains(cause) && !shown.contains("hunter22"), "{shown}");
    }
}

#[cfg(feature = "cloud")]
mod s3 {
    use std::io::{BufRead, BufReader, Write};
    use std::net::TcpListener;

    use super::*;

    fn location(url: &str, endpoint: &str, more: &[(&str, &str)]) -> Location {
        let options = [
            ("aws.endpoint", endpoint),
            ("allow_http", "true"),
            ("aws_region", "us-east-1"),
            ("access_key_id", "hunter22-id"),
            ("secret_access_key", "hunter22-key"),
            ("session_token", "hunter22-token"),
        ];
        Location::new(url).with_options(options.iter().chain(more).map(|&(name, value)| (name.into(), value.into())))
    }

    /// Gives these replies in turn, and then the last for ever. An empty status drops the connection,
    /// and `ECHO` in a body stands for the request's headers.
    fn serve(replies: Vec<(&'static str, &'static str)>) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let endpoint = format!("http://{}", listener.local_addr().unwrap());
        std::thread::spawn(move || {
            for (mut client, turn) in listener.incoming().flatten().zip(0..) {
                let lines = BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
                let (status, body) = replies[turn.min(replies.len() - 1)];
                let body = body.replace("ECHO", &lines.collect::<Vec<_>>().join("\n"));
                if !status.is_empty() {
                    let length = body.len();
                    write!(client, "HTTP/1.1 {status}\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n{body}")
                        .unwrap();
                }
            }
        });
        endpoint
    }

    async fn assert_refused(location: Location, cause: &str) {
        let error = Table::open(location.clone()).await.unwrap_err();
        let shown = format!("{location:?} {error} {error:?}");
        assert!(shown.contains(cause) && !shown.contains("hunter22"), "{shown}");
    }

    #[tokio::test]
    async fn throttling_and_dropped_connections_are_retried_and_refusals_show_no_secret() {
        let denied = "<Error><Code>SignatureDoesNotMatch</Code><CanonicalRequest>ECHO</CanonicalRequest></Error>";
        let endpoint = serve(vec![("503 Slow Down", ""), ("", ""), ("403 Forbidden", denied)]);
        assert_refused(location("s3://bucket/docs", &endpoint, &[]), "SignatureDoesNotMatch").await;
        assert_refused(location("s3://bucket/docs", &serve(vec![("400 Bad Request", "ECHO")]), &[]), "400").await;

        let no_bucket = serve(vec![("404 Not Found", "<Error><Code>NoSuchBucket</Code></Error>")]);
        assert_refused(location("s3://bucket/docs", &no_bucket, &[]), "NoSuchBucket").await;
        for (name, value) in [("regoin", "hunter22"), ("access_key_id", "hunter22\n"), ("endpoint", "hunter22")] {
            assert_refused(location("s3://bucket/docs", &no_bucket, &[(name, value)]), name).await;
        }
    }

    #[tokio::test]
    async fn a_real_server_refuses_wrong_keys_and_missing_buckets() {
        let site = Site::remote();
        let (true, Ok(endpoint)) = (site.url().starts_with("s3://"), std::env::var("AWS_ENDPOINT")) else { return };
        assert_refused(location(site.url(), &endpoint, &[]), "403").await;
        assert_fails(Table::create("s3://no-such-bucket/docs".into(), definition()).await, &["NoSuchBucket"]);
    }
}

#[test]
fn a_tilde_is_the_home_directory_only_at_the_start() {
    let home = std::env::home_dir().unwrap_or("~".into());
    assert_eq!(Location::new("~/docs").to_string(), home.join("docs").display().to_string());
    assert_eq!(["~docs", "a/~/docs"].map(|path| Location::new(path).to_string()), ["~docs", "a/~/docs"]);
}
