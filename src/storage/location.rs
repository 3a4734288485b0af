//! Where a table lies, and how to reach it.

use std::env::home_dir;
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object_store::ObjectStore;
use url::Url;

use super::secrets::{Secrets, without_credentials};
use super::{Cache, Local, Remote, Store};
use crate::{Error, Result};

/// Where a table lies. Neither `Display` nor `Debug` shows a credential.
#[derive(Clone)]
pub struct Location {
    place: Place,
    options: Vec<(String, String)>,
    store: Option<Arc<dyn ObjectStore>>,
    cache: Option<Cache>,
}

#[derive(Clone)]
enum Place {
    Path(PathBuf),
    Url(String),
}

impl Location {
    /// A local path, or a `file://`, `s3://`, `gs://` or `az://` URL. Any other scheme needs [`Self::with_store`].
    /// A path that starts with `~/` is in the home directory.
    pub fn new(location: &str) -> Self {
        let is_scheme = |text: &str| text.len() > 1 && text.chars().all(|c| c.is_alphanumeric() || "+-.".contains(c));
        Self::at(match location.split_once("://") {
            Some((scheme, _)) if is_scheme(scheme) => {
                let file =
                    Url::parse(location).ok().filter(|url| url.scheme() == "file" && !location.contains(['?', '#']));
                file.and_then(|url| url.to_file_path().ok()).map_or_else(|| Place::Url(location.into()), Place::Path)
            }
            _ if let Some((rest, home)) = location.strip_prefix("~/").and_then(|rest| Some((rest, home_dir()?))) => {
                Place::Path(home.join(rest.trim_start_matches('/')))
            }
            _ => Place::Path(location.into()),
        })
    }

    fn at(place: Place) -> Self {
        Self { place, options: Vec::new(), store: None, cache: None }
    }

    /// Settings for the object store, as `object_store` names them; they override the environment.
    pub fn with_options(mut self, options: impl IntoIterator<Item = (String, String)>) -> Self {
        self.options.extend(options);
        self
    }

    /// Uses this store for the URL, rather than building one. Local paths are always read and written directly.
    pub fn with_store(self, store: Arc<dyn ObjectStore>) -> Self {
        Self { store: Some(store), ..self }
    }

    /// Keeps what is read from an object store in this cache, rather than in the process's own.
    pub fn with_cache(self, cache: Cache) -> Self {
        Self { cache: Some(cache), ..self }
    }

    /// Whether this is a path on a local disk.
    pub fn is_local(&self) -> bool {
        matches!(self.place, Place::Path(_))
    }

    #[cfg(feature = "import")]
    pub(crate) fn local_path(&self) -> Option<&Path> {
        if let Place::Path(path) = &self.place { Some(path) } else { None }
    }

    /// The object store that serves this location.
    #[cfg(feature = "sql")]
    pub(crate) fn object_store(&self) -> Result<Arc<dyn ObjectStore>> {
        match &self.place {
            Place::Path(_) => Ok(Arc::new(object_store::local::LocalFileSystem::new())),
            Place::Url(url) => self.store_for(&self.parse(url)?),
        }
    }

    /// Makes no request.
    pub(crate) fn connect(&self) -> Result<Store> {
        match &self.place {
            Place::Path(path) => {
                if let Some((name, _)) = self.options.first() {
                    return Err(self.invalid(format_args!("a local path takes no option, but '{name}' was given")));
                }
                let root = std::path::absolute(path).map_err(|error| self.invalid(error))?;
                Ok(Store::Local(Arc::new(Local::new(root))))
            }
            Place::Url(url) => {
                let url = self.parse(url)?;
                let root = object_store::path::Path::from_url_path(url.path()).map_err(|error| self.invalid(error))?;
                let cache = self.cache.clone().map_or_else(Cache::of_process, Ok)?;
                let remote = Remote::new(self.store_for(&url)?, &url, root, cache, Secrets::new(&self.options));
                Ok(Store::Remote(Arc::new(remote)))
            }
        }
    }

    fn parse(&self, text: &str) -> Result<Url> {
        if without_credentials(text) != text || text.contains('#') {
            return Err(self.invalid(
                "give credentials as options or in the environment, not in the URL; in a name, write %3F for ? and %23 for #",
            ));
        }
        Url::parse(text).map_err(|error| self.invalid(error))
    }

    fn store_for(&self, url: &Url) -> Result<Arc<dyn ObjectStore>> {
        if let Some(store) = &self.store {
            return Ok(store.clone());
        }
        #[cfg(feature = "cloud")]
        let built = super::cloud::build(url, &self.options);
        #[cfg(not(feature = "cloud"))]
        let built: Result<_, String> = Err(format!("{}:// needs the `cloud` feature, or a store", url.scheme()));
        built.map_err(|cause| self.invalid(Secrets::new(&self.options).scrub(&cause)))
    }

    fn invalid(&self, cause: impl fmt::Display) -> Error {
        Error::invalid(format_args!("cannot use the location '{self}': {cause}"))
    }
}

impl From<&str> for Location {
    fn from(location: &str) -> Self {
        Self::new(location)
    }
}

impl From<&Path> for Location {
    fn from(path: &Path) -> Self {
        Self::at(Place::Path(path.into()))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Place::Path(path) => path.display().fmt(f),
            Place::Url(url) => without_credentials(url).fmt(f),
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Location({self})")
    }
}
