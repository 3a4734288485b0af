//! What the tests of commits, upkeep and storage share: a small table, places for it, and a spying store.

mod site;
mod spy;

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, Int64Array, RecordBatch, StringArray};
use arrow::datatypes::Int64Type;
use datafusion_superfile::{
    Change, Changed, Comparison, Condition, Definition, Hit, Mode, Operation, Result, RowAddress, Search, Snapshot,
    Table, TextSettings,
};
use futures::stream::{self, BoxStream, StreamExt};

pub use site::Site;
pub use spy::{Fault, Method, Request, Spy, Traffic};

/// Each row's `body` by its `id`.
pub type Contents = BTreeMap<i64, String>;

pub const TREES: [(i64, &str); 3] = [(1, "oak"), (2, "oak elm"), (3, "elm fir ash")];

/// The same rows, in a file each.
pub const TREE_FILES: [&[(i64, &str)]; 3] = [&[TREES[0]], &[TREES[1]], &[TREES[2]]];

/// `id` is the primary key, and `body` has a text index.
pub fn definition() -> Definition {
    let definition = Definition::new(&batch::<&str>(&[]).schema()).unwrap();
    definition.with_primary_key(&["id"]).unwrap().with_text("body", TextSettings::default()).unwrap()
}

pub fn batch<S: AsRef<str>>(rows: &[(i64, S)]) -> RecordBatch {
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(rows.iter().map(|row| row.0)));
    let bodies: ArrayRef = Arc::new(StringArray::from_iter_values(rows.iter().map(|row| &row.1)));
    RecordBatch::try_from_iter_with_nullable([("id", ids, false), ("body", bodies, true)]).unwrap()
}

pub fn stream_of(batch: RecordBatch) -> BoxStream<'static, Result<RecordBatch>> {
    stream::iter([Ok(batch)]).boxed()
}

pub fn docs<S: AsRef<str>>(rows: &[(i64, S)]) -> BoxStream<'static, Result<RecordBatch>> {
    stream_of(batch(rows))
}

/// Rows of `words` words each, from a skewed vocabulary: `w0` is common, and `w900` rare.
pub fn prose(ids: std::ops::Range<i64>, words: usize) -> Vec<(i64, String)> {
    let row = |id: i64| {
        let mut rng = fastrand::Rng::with_seed(id as u64);
        let words: Vec<_> = (0..words).map(|_| format!("w{}", (1000f64.powf(rng.f64()) - 1.0) as u32)).collect();
        (id, words.join(" "))
    };
    ids.map(row).collect()
}

pub fn contents_of<S: AsRef<str>>(rows: &[(i64, S)]) -> Contents {
    rows.iter().map(|(id, body)| (*id, body.as_ref().to_owned())).collect()
}

pub fn word(word: &str) -> Search {
    Search::text("body", word, Mode::Any)
}

pub fn with_id(id: i64) -> Search {
    Condition::compare("id", Comparison::Equal, id).into()
}

pub fn addresses(hits: &[Hit]) -> Vec<RowAddress> {
    hits.iter().map(|hit| hit.address).collect()
}

/// These columns of every row.
pub async fn scan(snapshot: &Snapshot, columns: &[&str]) -> Result<RecordBatch> {
    snapshot.fetch(&addresses(&snapshot.matches(&Condition::And(Vec::new()).into()).await?), columns).await
}

pub fn integers(column: &ArrayRef) -> Vec<i64> {
    column.as_primitive::<Int64Type>().values().to_vec()
}

/// The first two columns of a batch, which are `id` and `body`.
pub fn rows_of(batch: &RecordBatch) -> Vec<(i64, String)> {
    let bodies = batch.column(1).as_string::<i32>().iter().map(|body| body.unwrap_or_default().to_owned());
    integers(batch.column(0)).into_iter().zip(bodies).collect()
}

/// Panics if a key occurs twice.
pub async fn contents_at(snapshot: &Snapshot) -> Result<Contents> {
    let rows = rows_of(&scan(snapshot, &["id", "body"]).await?);
    let contents = contents_of(&rows);
    assert_eq!((contents.len(), contents.len() as u64), (rows.len(), snapshot.rows()), "{rows:?}");
    Ok(contents)
}

pub async fn contents(table: &Table) -> Contents {
    contents_at(&table.snapshot().await.unwrap()).await.unwrap()
}

/// The `id` and the BM25, to four places, of the best rows.
pub async fn ranking_at(snapshot: &Snapshot, search: &Search, k: usize) -> Result<Vec<(i64, f32)>> {
    let hits = snapshot.top_k(search, k).await?;
    let ids = integers(snapshot.fetch(&addresses(&hits), &["id"]).await?.column(0));
    Ok(ids.into_iter().zip(hits.iter().map(|hit| (-hit.score * 1e4).round() / 1e4)).collect())
}

pub async fn ranking(table: &Table, query: &str) -> Vec<(i64, f32)> {
    ranking_at(&table.snapshot().await.unwrap(), &word(query), 10).await.unwrap()
}

/// What SQL's UPDATE does: gives the rows that `search` selects new bodies, under their old row ids.
pub async fn updating(snapshot: Snapshot, search: &Search, edit: impl Fn(&str) -> String) -> Result<Change> {
    let rows = addresses(&snapshot.matches(search).await?);
    let old = snapshot.fetch(&rows, &["id", "body", "_id"]).await?;
    let bodies = Arc::new(StringArray::from_iter_values(rows_of(&old).iter().map(|(_, body)| edit(body))));
    let new = RecordBatch::try_new(old.schema(), vec![old.column(0).clone(), bodies, old.column(2).clone()])?;
    Ok(Change::default().deleting(rows).adding(stream_of(new)))
}

pub async fn update(table: &Table, search: &Search, edit: impl Fn(&str) -> String + Copy) -> Result<Changed> {
    table.change(Operation::Update, |snapshot| updating(snapshot, search, edit)).await
}

/// How many seeds a randomized test runs: `SUPERFILE_SEEDS`, or `default`.
pub fn seeds(default: u64) -> u64 {
    std::env::var("SUPERFILE_SEEDS").map_or(default, |seeds| seeds.parse().unwrap())
}

#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(result: Result<T>, parts: &[&str]) {
    let message = result.unwrap_err().to_string();
    assert!(parts.iter().all(|part| message.contains(part)), "expected {parts:?} in: {message}");
}
