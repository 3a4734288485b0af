//! Whole indexes against exact scans, on data chosen to be hard.

use std::sync::Arc;

use arrow::array::{ArrayRef, FixedSizeListArray, Float64Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{DataType, Field};
use fastrand::Rng;

use super::*;
use crate::codec::simd::on_every_level;
use crate::codec::{Bitmap, Hit, Region, RowAddress, SearchStats, TopK, seeds};

pub(super) type Vectors = Vec<Vec<f64>>;

pub(super) fn normal(random: &mut Rng) -> f64 {
    (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos()
}

/// A generator for each seed.
pub(super) fn randoms() -> impl Iterator<Item = Rng> {
    seeds(1).map(|seed| Rng::with_seed(seed + 1))
}

pub(super) fn noise(random: &mut Rng, count: usize, dimensions: usize) -> Vectors {
    (0..count).map(|_| (0..dimensions).map(|_| normal(random)).collect()).collect()
}

/// Each vector is one of `centers`, in turn, plus noise.
pub(super) fn around(random: &mut Rng, centers: &[Vec<f64>], count: usize, deviation: f64) -> Vectors {
    let near = |center: &Vec<f64>| center.iter().map(|value| value + deviation * normal(random)).collect();
    centers.iter().cycle().take(count).map(near).collect()
}

/// Vectors that vary along a few directions far more than along the rest, as embeddings do.
pub(super) fn embeddings(random: &mut Rng, count: usize, dimensions: usize) -> Vectors {
    let mut vectors = noise(random, count, dimensions);
    for vector in &mut vectors {
        vector.iter_mut().zip(1..).for_each(|(value, rank)| *value /= f64::from(rank).powf(0.8));
    }
    vectors
}

/// Checks that the misses are no more than `recall` allows, give or take the luck of so few queries.
#[track_caller]
pub(super) fn assert_misses(missed: usize, wanted: usize, k: usize, recall: f32) {
    let allowed = wanted as f32 * (1.0 - recall);
    let luck = 2.0 * (allowed * (k as f32).sqrt()).sqrt();
    assert!(missed as f32 <= allowed + luck, "missed {missed} of {wanted} at recall {recall}");
}

/// An empty vector stands for NULL.
pub(super) fn array(vectors: &[Vec<f64>]) -> ArrayRef {
    let dimensions = vectors.iter().map(Vec::len).max().unwrap_or(0).max(1);
    let values =
        vectors.iter().flat_map(|vector| vector.iter().copied().chain(std::iter::repeat(0.0)).take(dimensions));
    let nulls = NullBuffer::from_iter(vectors.iter().map(|vector| !vector.is_empty()));
    let item = Arc::new(Field::new_list_field(DataType::Float64, true));
    Arc::new(FixedSizeListArray::new(
        item,
        dimensions as i32,
        Arc::new(Float64Array::from_iter_values(values)),
        Some(nulls),
    ))
}

struct File {
    vectors: Vectors,
    head: Vec<u8>,
    index: VectorIndex,
    body: Vec<u8>,
    summary: VectorSummary,
    allowed: Option<Bitmap>,
}

struct Files {
    metric: Metric,
    files: Vec<File>,
    stats: SearchStats,
}

impl Files {
    fn new(metric: Metric, files: impl IntoIterator<Item = Vectors>) -> Self {
        let build = |vectors: Vectors| {
            let (built, summary) = build_vector_index(&VectorSettings { metric }, &[array(&vectors)]).unwrap();
            let index = VectorIndex::open(&built.head).unwrap();
            File { vectors, index, body: built.body.concat(), head: built.head, summary, allowed: None }
        };
        Self { metric, files: files.into_iter().map(build).collect(), stats: SearchStats::default() }
    }

    fn filter(&mut self, keep: impl Fn(u32, &[f64]) -> bool) {
        for file in &mut self.files {
            let rows = (0..).zip(&file.vectors).filter(|(row, vector)| keep(*row, vector)).map(|(row, _)| row);
            file.allowed = Some(Bitmap::from_members(file.vectors.len() as u32, rows));
        }
    }

    fn query(&self, values: &[f64]) -> Query {
        Query::new("v", self.metric, values, None).unwrap()
    }

    fn hit(&self, query: &Query, address: RowAddress) -> Hit {
        let vector = &self.files[address.file as usize].vectors[address.row as usize];
        Hit { score: query.distance(Stored::of(vector)).unwrap(), address }
    }

    fn exact(&self, values: &[f64], k: usize) -> Vec<Hit> {
        let (query, mut top) = (self.query(values), TopK::new(k));
        for (file, File { index, allowed, .. }) in (0..).zip(&self.files) {
            let rows =
                index.matching_rows().iter().filter(|&row| allowed.as_ref().is_none_or(|rows| rows.contains(row)));
            rows.for_each(|row| top.push(self.hit(&query, RowAddress { file, row })));
        }
        top.into_sorted()
    }

    fn search(&self, values: &[f64], k: usize, recall: f32, remote: bool) -> Vec<Hit> {
        let query = self.query(values);
        let files = || (0..).zip(&self.files).filter(|(_, file)| file.index.len() > 0);
        let probes = files().map(|(_, file)| Probe::new(&file.index, &query, file.allowed.as_ref()).unwrap());
        let mut probes: Vec<Probe<'_>> = probes.collect();
        Probe::plan(&mut probes, k, recall);
        let (mut shortlist, mut top) = (Shortlist::new(k, recall), TopK::new(k));
        for ((number, file), probe) in files().zip(&probes) {
            probe
                .scan(Region::new(&file.body, 0..file.body.len() as u64), number, &mut shortlist, &self.stats)
                .unwrap();
        }
        while let Some(batch) = shortlist.next_batch(top.cutoff(), remote) {
            batch.into_iter().for_each(|address| top.push(self.hit(&query, address)));
        }
        top.into_sorted()
    }

    /// Also checks that no page is short.
    #[track_caller]
    fn assert_recall(&self, queries: &[Vec<f64>], k: usize, recall: f32) {
        let (mut wanted, mut missed) = (0, 0);
        for (at, query) in queries.iter().enumerate() {
            let (exact, found) = (self.exact(query, k), self.search(query, k, recall, at % 2 == 1));
            assert_eq!(found.len(), exact.len());
            wanted += exact.len();
            missed += found.iter().filter(|hit| hit.score > exact[exact.len() - 1].score).count();
        }
        assert_misses(missed, wanted, k, recall);
    }

    /// The mean share of the clusters that these queries probe.
    fn share_probed(&self, queries: &[Vec<f64>], recall: f32) -> f64 {
        let before = self.stats.clusters_probed.get();
        queries.iter().for_each(|query| _ = self.search(query, 10, recall, false));
        let clusters: usize = self.files.iter().map(|file| file.index.head.shapes.len()).sum();
        (self.stats.clusters_probed.get() - before) as f64 / (clusters * queries.len()) as f64
    }
}

fn rows(hits: &[Hit]) -> Vec<u32> {
    hits.iter().map(|hit| hit.address.row).collect()
}

#[test]
fn null_and_zero_vectors_are_left_out() {
    let files = Files::new(Metric::Cosine, [vec![vec![], vec![0.0, 0.0], vec![1.0, 0.0], vec![0.0, 1.0]]]);
    let hits = files.search(&[1.0, 0.0], 4, 0.99, false);
    assert_eq!(hits.iter().map(|hit| (hit.address.row, hit.score)).collect::<Vec<_>>(), [(2, 0.0), (3, 1.0)]);
    assert_eq!(files.files[0].index.zero_rows().iter().collect::<Vec<_>>(), [1]);
}

#[test]
fn any_number_of_rows_and_dimensions_gives_a_full_page() {
    let random = &mut Rng::with_seed(1);
    let sizes = [(0, 3), (1, 3), (2, 1), (255, 1), (256, 31), (257, 32), (40, 33), (40, 768), (6, 16_384)];
    for (metric, (count, dimensions)) in Metric::ALL.into_iter().flat_map(|metric| sizes.map(|size| (metric, size))) {
        let files = Files::new(metric, [noise(random, count, dimensions), vec![vec![]; 3]]);
        let query = &noise(random, 1, dimensions)[0];
        assert_eq!(files.search(query, 5, 0.9999, false), files.exact(query, 5), "{metric} {count} {dimensions}");
    }
}

#[test]
fn a_filter_reaches_past_the_nearest_clusters() {
    let mut files = Files::new(Metric::L2, [(1..=5000).map(|at| vec![f64::from(at), 0.0]).collect()]);
    assert!(files.share_probed(&[vec![0.0, 0.0], vec![2500.0, 1.0]], 0.99) < 0.2);
    files.filter(|row, _| (row + 1) % 1000 == 0);
    assert_eq!(rows(&files.search(&[0.0, 0.0], 10, 0.99, false)), [999, 1999, 2999, 3999, 4999]);
    files.filter(|row, _| row >= 4997);
    assert_eq!(rows(&files.search(&[0.0, 0.0], 3, 0.99, true)), [4997, 4998, 4999]);
    files.filter(|_, _| false);
    assert_eq!(files.search(&[0.0, 0.0], 3, 0.99, false), []);
}

#[test]
fn recall_holds_for_every_metric_k_and_setting() {
    for (mut random, metric) in randoms().flat_map(|random| Metric::ALL.map(|metric| (random.clone(), metric))) {
        let files = Files::new(metric, [embeddings(&mut random, 8000, 24)]);
        let queries = embeddings(&mut random, 40, 24);
        files.assert_recall(&queries, 10, 0.99);
        files.assert_recall(&queries, 10, 0.8);
        files.assert_recall(&queries, 1, 0.95);
        files.assert_recall(&queries[..4], 500, 0.99);
        // Queries that resemble no row.
        files.assert_recall(&noise(&mut random, 30, 24), 10, 0.99);
        let (loose, tight) = (files.share_probed(&queries, 0.8), files.share_probed(&queries, 0.99));
        assert!(loose < tight && loose < 0.4, "{metric}: {loose} and {tight}");
    }
}

#[test]
fn recall_holds_under_filters_that_follow_the_vectors() {
    for mut random in randoms() {
        let mut files = Files::new(Metric::Cosine, [embeddings(&mut random, 10_000, 24)]);
        let mut queries = embeddings(&mut random, 40, 24);
        queries.iter_mut().for_each(|query| query[0] = query[0].abs());
        let filters: [fn(u32, &[f64]) -> bool; 5] = [
            |row, _| row % 10 != 0,
            |row, _| row % 10 == 0,
            |_, vector| vector[0] < -0.5,
            |row, vector| vector[0] < -0.5 || row % 100 == 0,
            |_, vector| vector[20] > 0.1,
        ];
        for filter in filters {
            files.filter(filter);
            files.assert_recall(&queries, 10, 0.99);
        }
    }
}

#[test]
fn recall_holds_on_clumps_and_duplicates() {
    for mut random in randoms() {
        for (clumps, deviation) in [(20, 0.3), (3, 1e-4), (300, 0.0), (1, 0.0)] {
            let centers = embeddings(&mut random, clumps, 16);
            let vectors = around(&mut random, &centers, 6000, deviation);
            let files = Files::new(Metric::L2, [vectors]);
            files.assert_recall(&around(&mut random, &centers, 15, deviation), 10, 0.99);
            files.assert_recall(&embeddings(&mut random, 15, 16), 30, 0.99);
        }
    }
}

#[test]
fn a_query_inside_a_separate_clump_probes_little_else() {
    let random = &mut Rng::with_seed(1);
    let centers = noise(random, 20, 32);
    let files = Files::new(Metric::L2, [around(random, &centers, 6000, 0.6)]);
    let queries = around(random, &centers, 20, 0.6);
    files.assert_recall(&queries, 10, 0.99);
    assert!(files.share_probed(&queries, 0.99) < 0.15);
}

#[test]
fn recall_holds_across_unlike_files() {
    for (mut random, metric) in
        randoms().flat_map(|random| [Metric::L2, Metric::Dot].map(|metric| (random.clone(), metric)))
    {
        let scaled = |(count, scale): (usize, f64)| {
            let vectors = embeddings(&mut random, count, 12).into_iter();
            vectors.map(|vector| vector.iter().map(|value| value * scale).collect()).collect()
        };
        let files = Files::new(metric, [(9000, 1.0), (4200, 1.0), (4200, 0.3), (4200, 1.3), (50, 2.0)].map(scaled));
        files.assert_recall(&embeddings(&mut random, 40, 12), 10, 0.99);
    }
}

#[test]
fn extreme_magnitudes_lose_nothing() {
    let random = &mut Rng::with_seed(1);
    for metric in Metric::ALL {
        for (scale, offset, outlier) in [(1e30, 0.0, 0.0), (1e-30, 0.0, 0.0), (1.0, 1e9, 0.0), (1.0, 0.0, 1e30)] {
            let mut vectors = noise(random, 310, 8);
            vectors.iter_mut().flatten().for_each(|value| *value = *value * scale + offset);
            vectors[100][0] += outlier;
            let queries = vectors.split_off(300);
            Files::new(metric, [vectors]).assert_recall(&queries, 5, 0.999);
        }
    }
}

#[test]
fn every_level_finds_the_same_rows() {
    let random = &mut Rng::with_seed(1);
    let (files, queries) = (Files::new(Metric::Cosine, [embeddings(random, 4200, 40)]), embeddings(random, 5, 40));
    let search = || queries.iter().map(|query| files.search(query, 10, 0.6, false)).collect::<Vec<_>>();
    let expected = search();
    on_every_level(|| assert_eq!(search(), expected));
}

#[test]
fn the_index_is_small_and_a_damaged_head_is_an_error() {
    let file = Files::new(Metric::Dot, [noise(&mut Rng::with_seed(1), 4200, 32)]).files.remove(0);
    assert!(file.head.len() + file.body.len() < 4200 * 32 * 4 * 3 / 10);
    for len in (0..file.head.len()).step_by(97) {
        assert!(VectorIndex::open(&file.head[..len]).is_err());
    }
    let newer = [&[3], &file.head[1..]].concat();
    assert!(VectorIndex::open(&newer).is_err_and(|error| error.to_string().contains("version 3")));
}

#[test]
fn a_summary_bounds_every_score_and_rejects_far_files() {
    let random = &mut Rng::with_seed(1);
    for metric in Metric::ALL {
        let centers = noise(random, 8, 64);
        let files = Files::new(metric, centers.chunks(4).map(|some| around(random, some, 400, 0.1)));
        for values in around(random, &centers[..4], 8, 0.1).iter().chain(&noise(random, 8, 64)) {
            for (number, file) in (0..).zip(&files.files) {
                let query = files.query(values);
                let scores = (0..400).map(|row| files.hit(&query, RowAddress { file: number, row }).score);
                assert!(file.summary.reach(&query).unwrap().best <= scores.fold(f32::INFINITY, f32::min));
            }
        }
        let [near, far] = [0, 1].map(|file| files.files[file].summary.reach(&files.query(&centers[0])).unwrap());
        assert!(far.best > near.assured, "{metric}: {near:?} {far:?}");
    }
    let shapeless = Files::new(Metric::Cosine, [noise(random, 100, 384)]);
    assert!(postcard::to_stdvec(&shapeless.files[0].summary).unwrap().len() < 420);
}

#[test]
fn sorting_by_cell_keeps_each_clump_together() {
    let random = &mut Rng::with_seed(1);
    let centers = noise(random, 10, 20);
    let cells = Cells::train(&VectorSettings::default(), &[array(&around(random, &centers, 1000, 0.1))], 64).unwrap();
    let mut vectors = around(random, &centers, 500, 0.1);
    vectors.push(Vec::new());
    let assigned = cells.assign(&array(&vectors)).unwrap();
    assert_eq!(assigned[500], u32::MAX);
    let mut order: Vec<usize> = (0..500).collect();
    order.sort_by_key(|&row| assigned[row]);
    assert_eq!(order.chunk_by(|a, b| a % 10 == b % 10).count(), 10);

    let untrained = Cells::train(&VectorSettings::default(), &[], 64).unwrap();
    assert_eq!(untrained.assign(&array(&vectors)).unwrap().len(), 501);
}
