//! An object store that counts requests and rounds, and delays, pauses, fails or loses them on demand.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::path::Path;
use object_store::{
    CopyOptions, Error, GetOptions, GetResult, GetResultPayload, ListResult, MultipartUpload, ObjectMeta, ObjectStore,
    ObjectStoreExt, PutMode, PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Method {
    Get,
    List,
    Put,
    /// A put on the condition that the object is absent.
    Create,
    Multipart,
    Delete,
}

#[derive(Clone, Debug)]
pub struct Request {
    pub method: Method,
    pub path: String,
    pub round: u32,
    /// Received.
    pub bytes: u64,
    pub was_missing: bool,
}

impl Request {
    pub fn is_commit(&self) -> bool {
        self.method == Method::Create && self.path.ends_with(".manifest")
    }

    pub fn is_data(&self, method: Method) -> bool {
        self.method == method && self.path.ends_with(".parquet")
    }
}

#[derive(Clone)]
pub enum Fault {
    /// Fails and has no effect.
    Refuse,
    /// Takes effect, then fails.
    LoseReply,
    /// Takes effect, and then says that access is denied, as a client's own retry may.
    DenyAfter,
    /// A create takes effect, and then says that the object exists, as a client's own retry does.
    MeetItself,
    /// A put fails now, and takes effect after this many turns of the scheduler.
    LandLate(u32),
    /// Waits this many turns of the scheduler before taking effect, and again after.
    Delay(u32),
    PauseBefore(Arc<Gate>),
    PauseAfter(Arc<Gate>),
    /// A get ends early with no error.
    ShortBody,
    /// A get ends early with an error.
    BrokenBody,
    /// A get has one wrong bit.
    WrongBit,
    NotImplemented,
    /// A create overwrites.
    IgnoreCondition,
}

/// Holds a request until the test lets it go.
#[derive(Default)]
pub struct Gate {
    reached: Notify,
    opened: Notify,
}

impl Gate {
    /// Runs `paused` up to the gate, then `meanwhile` to its end, then the rest of `paused`.
    pub async fn interleave<T>(&self, paused: impl Future<Output = T>, meanwhile: impl Future<Output = ()>) -> T {
        let mut paused = Box::pin(paused);
        tokio::select! {
            _ = &mut paused => panic!("the gate was never reached"),
            () = self.reached.notified() => Box::pin(meanwhile).await,
        }
        self.opened.notify_one();
        paused.await
    }

    async fn pass(&self) {
        self.reached.notify_one();
        self.opened.notified().await;
    }
}

type Plan = Box<dyn FnMut(&Request) -> Option<Fault> + Send>;

#[derive(Default)]
struct State {
    requests: Vec<Request>,
    plan: Option<Plan>,
    /// The round under way, if rounds are being counted.
    round: Option<u32>,
}

/// One client's connection to a store.
#[derive(Clone)]
pub struct Spy {
    inner: Arc<dyn ObjectStore>,
    state: Arc<Mutex<State>>,
}

/// What some work asked of the store.
#[derive(Debug)]
pub struct Traffic(pub Vec<Request>);

impl Traffic {
    pub fn requests(&self) -> usize {
        self.0.len()
    }

    pub fn rounds(&self) -> u32 {
        self.0.iter().map(|request| request.round).max().unwrap_or(0)
    }

    pub fn bytes(&self) -> u64 {
        self.0.iter().map(|request| request.bytes).sum()
    }

    pub fn count(&self, which: impl Fn(&Request) -> bool) -> usize {
        self.0.iter().filter(|request| which(request)).count()
    }
}

async fn turns(count: u32) {
    for _ in 0..count {
        tokio::task::yield_now().await;
    }
}

fn injected() -> Error {
    Error::Generic { store: "spy", source: "injected fault".into() }
}

impl Spy {
    pub fn new(inner: Arc<dyn ObjectStore>) -> Self {
        Self { inner, state: Arc::default() }
    }

    /// From now on, `plan` chooses each request's fault.
    pub fn inject(&self, plan: impl FnMut(&Request) -> Option<Fault> + Send + 'static) {
        self.state.lock().plan = Some(Box::new(plan));
    }

    pub fn heal(&self) {
        self.state.lock().plan = None;
    }

    /// Gives the next request that `which` picks this fault.
    pub fn once(&self, which: impl Fn(&Request) -> bool + Send + 'static, fault: Fault) {
        let mut fault = Some(fault);
        self.inject(move |request| fault.take_if(|_| which(request)));
    }

    /// Holds the next request that `which` picks. `when` is `Fault::PauseBefore` or `Fault::PauseAfter`.
    pub fn pause(&self, when: fn(Arc<Gate>) -> Fault, which: impl Fn(&Request) -> bool + Send + 'static) -> Arc<Gate> {
        let gate = Arc::<Gate>::default();
        self.once(which, when(gate.clone()));
        gate
    }

    /// Runs `work` as if every request took equally long: each waits until no more are coming, and then
    /// all are answered together. The rounds are exact on an in-memory store and a one-thread runtime.
    pub async fn measure<T>(&self, work: impl Future<Output = T>) -> (T, Traffic) {
        self.state.lock().requests.clear();
        self.state.lock().round = Some(1);
        let output = Box::pin(work).await;
        let mut state = self.state.lock();
        state.round = None;
        (output, Traffic(std::mem::take(&mut state.requests)))
    }

    async fn end_of_round(&self, round: u32) {
        while self.state.lock().round == Some(round) {
            let seen = self.state.lock().requests.len();
            turns(30).await;
            let mut state = self.state.lock();
            if state.round == Some(round) && state.requests.len() == seen {
                state.round = Some(round + 1);
            }
        }
    }

    /// Records a request and holds it back as planned. Returns its place in the record, and its fault.
    async fn begin(&self, method: Method, path: &Path) -> Result<(usize, Option<Fault>)> {
        let (index, round, fault) = {
            let mut state = self.state.lock();
            let round = state.round.unwrap_or(0);
            let request = Request { method, path: path.to_string(), round, bytes: 0, was_missing: false };
            let fault = state.plan.as_mut().and_then(|plan| plan(&request));
            state.requests.push(request);
            (state.requests.len() - 1, round, fault)
        };
        self.end_of_round(round).await;
        match &fault {
            Some(Fault::Refuse) => return Err(injected()),
            Some(Fault::NotImplemented) => {
                return Err(Error::NotImplemented { operation: format!("{method:?}"), implementer: "spy".into() });
            }
            Some(Fault::Delay(count)) => turns(*count).await,
            Some(Fault::PauseBefore(gate)) => gate.pass().await,
            _ => {}
        }
        Ok((index, fault))
    }

    async fn reply<T>(fault: &Option<Fault>, result: Result<T>) -> Result<T> {
        match fault {
            Some(Fault::LoseReply) => return Err(injected()),
            Some(Fault::DenyAfter) => {
                return Err(Error::PermissionDenied { path: "".into(), source: injected().into() });
            }
            Some(Fault::Delay(count)) => turns(*count).await,
            Some(Fault::PauseAfter(gate)) => gate.pass().await,
            _ => {}
        }
        result
    }

    fn listing(&self, prefix: Option<&Path>, after: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (spy, prefix, after) = (self.clone(), prefix.cloned().unwrap_or_default(), after.cloned());
        let list = async move {
            let (index, fault) = spy.begin(Method::List, &prefix).await?;
            let objects = match after {
                Some(after) => spy.inner.list_with_offset(Some(&prefix), &after),
                None => spy.inner.list(Some(&prefix)),
            };
            let objects: Vec<_> = Self::reply(&fault, objects.try_collect().await).await?;
            // About what an entry takes in S3's reply.
            spy.note(index, |request| request.bytes = 300 * objects.len() as u64);
            // No store promises an order.
            Ok::<_, Error>(stream::iter(objects.into_iter().rev().map(Ok)))
        };
        stream::once(list).try_flatten().boxed()
    }

    fn note(&self, index: usize, change: impl FnOnce(&mut Request)) {
        self.state.lock().requests.get_mut(index).map(change);
    }
}

#[async_trait]
impl ObjectStore for Spy {
    async fn put_opts(&self, path: &Path, payload: PutPayload, mut options: PutOptions) -> Result<PutResult> {
        let method = if options.mode == PutMode::Create { Method::Create } else { Method::Put };
        let (_, fault) = self.begin(method, path).await?;
        match fault {
            Some(Fault::IgnoreCondition) => options.mode = PutMode::Overwrite,
            Some(Fault::MeetItself) => drop(self.inner.put_opts(path, payload.clone(), options.clone()).await),
            Some(Fault::LandLate(count)) => {
                let (inner, path) = (self.inner.clone(), path.clone());
                tokio::spawn(async move {
                    turns(count).await;
                    inner.put_opts(&path, payload, options).await
                });
                return Err(injected());
            }
            _ => {}
        }
        Self::reply(&fault, self.inner.put_opts(path, payload, options).await).await
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        let (_, fault) = self.begin(Method::Multipart, path).await?;
        Self::reply(&fault, self.inner.put_multipart_opts(path, options).await).await
    }

    async fn get_opts(&self, path: &Path, options: GetOptions) -> Result<GetResult> {
        let (index, fault) = self.begin(Method::Get, path).await?;
        let is_head = options.head;
        let found = self.inner.get_opts(path, options).await;
        self.note(index, |request| request.was_missing = matches!(found, Err(Error::NotFound { .. })));
        let found = Self::reply(&fault, found).await?;
        if is_head {
            return Ok(found);
        }
        let (meta, range, attributes) = (found.meta.clone(), found.range.clone(), found.attributes.clone());
        let mut bytes = found.bytes().await?.to_vec();
        self.note(index, |request| request.bytes = bytes.len() as u64);
        match fault {
            Some(Fault::ShortBody | Fault::BrokenBody) => bytes.truncate(bytes.len() / 2),
            Some(Fault::WrongBit) => bytes.iter_mut().step_by(4096).for_each(|byte| *byte ^= 1),
            _ => {}
        }
        let failure = matches!(fault, Some(Fault::BrokenBody)).then(|| Err(injected()));
        let payload = GetResultPayload::Stream(stream::iter([Ok(bytes.into())].into_iter().chain(failure)).boxed());
        Ok(GetResult { payload, meta, range, attributes })
    }

    fn delete_stream(&self, paths: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let spy = self.clone();
        let delete = move |path: Result<Path>| {
            let spy = spy.clone();
            async move {
                let path = path?;
                let (_, fault) = spy.begin(Method::Delete, &path).await?;
                Self::reply(&fault, spy.inner.delete(&path).await).await.map(|()| path)
            }
        };
        paths.map(delete).buffer_unordered(16).boxed()
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.listing(prefix, None)
    }

    fn list_with_offset(&self, prefix: Option<&Path>, after: &Path) -> BoxStream<'static, Result<ObjectMeta>> {
        self.listing(prefix, Some(after))
    }

    async fn list_with_delimiter(&self, _: Option<&Path>) -> Result<ListResult> {
        unreachable!("tables do not list by delimiter")
    }

    async fn copy_opts(&self, _: &Path, _: &Path, _: CopyOptions) -> Result<()> {
        unreachable!("tables do not copy")
    }
}

impl fmt::Debug for Spy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Spy({})", self.inner)
    }
}

impl fmt::Display for Spy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
