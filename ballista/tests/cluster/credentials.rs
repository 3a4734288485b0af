//! No credential is among the bytes that a client sends.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use datafusion::common::extensions_options;
use datafusion::config::ConfigExtension;
use datafusion_superfile::{Definition, Location, SuperfileProvider, Table, TextSettings};
use object_store::memory::InMemory;
use parking_lot::Mutex;

use crate::processes::Process;
use crate::sessions::Session;

const SECRET: &str = "a-secret-of-the-client";

extensions_options! {
    /// A host's settings, such as Ballista's own for S3.
    struct HostOptions {
        /// A credential.
        token: String, default = SECRET.to_owned()
    }
}

impl ConfigExtension for HostOptions {
    const PREFIX: &'static str = "host";
}

/// Serves each connection on a thread, and returns the address.
fn serve(handle: impl Fn(TcpStream) + Clone + Send + 'static) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for (connection, handle) in listener.incoming().flatten().zip(std::iter::repeat(handle)) {
            std::thread::spawn(move || handle(connection));
        }
    });
    address
}

/// Passes connections on to `target`, and keeps all that is sent there.
fn recording_relay(target: String, sent: Arc<Mutex<Vec<u8>>>) -> String {
    serve(move |mut client| {
        let (mut server, mut buffer) = (TcpStream::connect(&target).unwrap(), [0; 4096]);
        let (mut from, mut to) = (server.try_clone().unwrap(), client.try_clone().unwrap());
        std::thread::spawn(move || std::io::copy(&mut from, &mut to));
        while let Ok(count @ 1..) = client.read(&mut buffer) {
            sent.lock().extend(&buffer[..count]);
            let _ = server.write_all(&buffer[..count]);
        }
    })
}

#[tokio::test(flavor = "multi_thread")]
async fn plans_hold_no_credential_and_executors_use_their_own() {
    let requests = Arc::new(Mutex::new(Vec::new()));
    let seen = Arc::clone(&requests);
    let refusing_store = serve(move |mut connection| {
        let mut buffer = vec![0; 1 << 16];
        let count = connection.read(&mut buffer).unwrap_or(0);
        seen.lock().extend(&buffer[..count]);
        let _ = connection.write_all(b"HTTP/1.1 403 Forbidden\r\ncontent-length: 0\r\nconnection: close\r\n\r\n");
        let _ = std::io::copy(&mut connection, &mut std::io::sink());
    });
    let endpoint = format!("http://{refusing_store}");
    let mut scheduler = Process::scheduler();
    let environment = [
        ("AWS_ENDPOINT", endpoint.as_str()),
        ("AWS_ALLOW_HTTP", "true"),
        ("AWS_REGION", "us-east-1"),
        ("AWS_ACCESS_KEY_ID", "key-of-the-executor"),
        ("AWS_SECRET_ACCESS_KEY", "unused"),
    ];
    let _executor = Process::executor(&scheduler, &environment);
    let sent = Arc::new(Mutex::new(Vec::new()));
    scheduler.address = recording_relay(scheduler.address.clone(), Arc::clone(&sent));

    let alone = Session::alone().await;
    let client = alone.on(&scheduler).await;
    client.context.session().state_ref().write().config_mut().options_mut().extensions.insert(HostOptions::default());
    let options = ["access_key_id", "secret_access_key", "token"].map(|name| (name.to_owned(), SECRET.to_owned()));
    let location = Location::new("s3://bucket/docs").with_options(options).with_store(Arc::new(InMemory::new()));
    let source = alone.context.session().table("source").await.unwrap();
    let definition =
        Definition::new(source.schema().as_arrow()).unwrap().with_text("body", TextSettings::default()).unwrap();
    let rows = source.collect().await.unwrap().into_iter().map(Ok);
    let (table, _) = Table::create_from(location, definition, futures::stream::iter(rows)).await.unwrap();
    client.context.session().register_table("docs", Arc::new(SuperfileProvider::new(table))).unwrap();

    let holds = |bytes: &[u8], text: &str| bytes.windows(text.len()).any(|window| window == text.as_bytes());
    for sql in [
        "SELECT id FROM docs WHERE bm25_match(body, 'full') ORDER BY score LIMIT 3",
        "SELECT kind, count(*) FROM docs WHERE bm25_match(body, 'full') GROUP BY kind",
        "SELECT sum(id) FROM docs",
        "INSERT INTO docs SELECT * FROM source",
    ] {
        let error = client.error(sql).await;
        assert!(
            error.contains("on the cluster") && error.contains("s3://bucket/docs") && !error.contains(SECRET),
            "{error}"
        );
        let sent = std::mem::take(&mut *sent.lock());
        assert!(holds(&sent, "s3://bucket/docs") && !holds(&sent, SECRET), "{sql}");
    }
    assert!(holds(&requests.lock(), "key-of-the-executor") && !holds(&requests.lock(), SECRET));
}
