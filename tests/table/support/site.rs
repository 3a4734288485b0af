//! Places to put a table.

use std::sync::Arc;

use datafusion_superfile::{Cache, Location, Table};
use futures::TryStreamExt;
use object_store::local::LocalFileSystem;
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use tempfile::TempDir;

use super::{Spy, definition, docs};

/// An empty place for one table, which the test can also reach behind the table's back.
pub struct Site {
    url: String,
    store: Arc<dyn ObjectStore>,
    root: Path,
    directory: Option<TempDir>,
}

impl Site {
    pub fn local() -> Self {
        let directory = TempDir::new().unwrap();
        let store = Arc::new(LocalFileSystem::new_with_prefix(directory.path()).unwrap());
        let url = directory.path().join("docs").display().to_string();
        Self { url, store, root: "docs".into(), directory: Some(directory) }
    }

    pub fn in_memory() -> Self {
        Self {
            url: "memory://test/docs".into(),
            store: Arc::new(InMemory::new()),
            root: "docs".into(),
            directory: None,
        }
    }

    /// Under the URL in `SUPERFILE_TEST_STORE` if that is set, and otherwise in memory.
    pub fn remote() -> Self {
        let Ok(prefix) = std::env::var("SUPERFILE_TEST_STORE") else { return Self::in_memory() };
        let url = format!("{prefix}/{}", uuid::Uuid::new_v4());
        let options = std::env::vars().filter(|(name, _)| name.starts_with("AWS_") || name.starts_with("AZURE_"));
        let (store, root) = object_store::parse_url_opts(&url.parse().unwrap(), options).unwrap();
        Self { url, store: store.into(), root, directory: None }
    }

    /// A local site and a remote one.
    pub fn both() -> [Self; 2] {
        [Self::local(), Self::remote()]
    }

    /// The table's path or URL.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// The table as a new process would reach it, with an empty cache.
    pub fn location(&self) -> Location {
        match self.url.starts_with("memory:") {
            true => self.spied().0,
            false => Location::new(&self.url).with_cache(Cache::new(64 << 20)),
        }
    }

    /// The same, through a new spy.
    pub fn spied(&self) -> (Location, Spy) {
        self.spied_at("")
    }

    /// A file under the table's location, through a new spy, which sees nothing on a local site.
    pub fn spied_at(&self, suffix: &str) -> (Location, Spy) {
        let spy = Spy::new(self.store.clone());
        let location = Location::new(&format!("{}{suffix}", self.url)).with_store(Arc::new(spy.clone()));
        (location.with_cache(Cache::new(64 << 20)), spy)
    }

    /// A table of `id` and `body` that does not compact by itself, with a file for each group of rows.
    pub async fn create(&self, files: &[&[(i64, &str)]]) -> Table {
        let table = Table::create(self.location(), definition()).await.unwrap().with_auto_compact(false);
        for rows in files {
            table.append(docs(rows)).await.unwrap();
        }
        table
    }

    pub async fn open(&self) -> Table {
        Table::open(self.location()).await.unwrap()
    }

    pub async fn open_spied(&self) -> (Table, Spy) {
        assert!(self.directory.is_none(), "local tables make no requests");
        let (location, spy) = self.spied();
        (Table::open(location).await.unwrap(), spy)
    }

    fn path(&self, name: &str) -> Path {
        Path::from(format!("{}/{name}", self.root))
    }

    /// The sorted names, from the table's location on, of the files under a subdirectory.
    pub async fn names(&self, directory: &str) -> Vec<String> {
        let name = |file: object_store::ObjectMeta| file.location.as_ref()[self.root.as_ref().len() + 1..].to_owned();
        let mut names: Vec<_> = self.store.list(Some(&self.path(directory))).map_ok(name).try_collect().await.unwrap();
        names.sort();
        names
    }

    /// The sorted names of the newest version's data files.
    pub async fn live_names(&self) -> Vec<String> {
        let files = self.open().await.snapshot().await.unwrap().data_files();
        let mut names: Vec<_> = files.iter().map(|file| file.path[self.url.len() + 1..].to_owned()).collect();
        names.sort();
        names
    }

    pub async fn read(&self, name: &str) -> Vec<u8> {
        self.store.get(&self.path(name)).await.unwrap().bytes().await.unwrap().into()
    }

    pub async fn write(&self, name: &str, bytes: Vec<u8>) {
        self.store.put(&self.path(name), bytes.into()).await.unwrap();
    }

    pub async fn remove(&self, name: &str) {
        self.store.delete(&self.path(name)).await.unwrap();
    }

    pub async fn wipe(&self) {
        for name in self.names("").await {
            self.remove(&name).await;
        }
    }
}
