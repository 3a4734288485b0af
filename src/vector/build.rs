//! Builds one file's vector index.

use arrow::array::ArrayRef;
use rayon::prelude::*;

use super::calibration::Calibration;
use super::centroids::Centroids;
use super::codes::{BLOCK_ROWS, block_bytes, encode};
use super::floats::squared_length;
use super::index::{Head, NULL_ROW, Shape, VectorIndex, ZERO_ROW};
use super::rotation::Rotation;
use super::space::Points;
use super::summary::VectorSummary;
use super::{VectorSettings, kmeans};
use crate::Result;
use crate::codec::BuiltIndex;

/// Fewer vectors than this make one cluster, which is always scanned whole.
const FLAT_BELOW: usize = 4096;
/// Smaller clusters would cost more in centroids and padding than they save in codes.
const MIN_CLUSTER_ROWS: usize = 128;
/// Leaves room, in the 16 bits that number a cluster, for the uneven splits of k-means.
const MAX_CLUSTERS: usize = 8192;

/// Indexes one file's checked vectors, in row order. Runs on the rayon pool.
pub(crate) fn build_vector_index(
    settings: &VectorSettings,
    vectors: &[ArrayRef],
) -> Result<(BuiltIndex, VectorSummary)> {
    let points = Points::read(settings.metric, vectors.iter().map(AsRef::as_ref))?;
    let clusters = cluster(&points);
    let centroids = Centroids::round(kmeans::means(&points, &clusters).iter().map(Vec::as_slice));
    let (body, shapes) = encode_clusters(&points, &clusters, &centroids);

    let mut row_clusters = vec![NULL_ROW; points.row_count];
    points.zero_rows.iter().for_each(|&row| row_clusters[row as usize] = ZERO_ROW);
    for (cluster, members) in (0..).zip(&clusters) {
        members.iter().for_each(|&member| row_clusters[points.rows[member as usize] as usize] = cluster);
    }
    let head = Head { space: points.space.clone(), centroids, shapes, calibration: Calibration::UNKNOWN };
    let mut index = VectorIndex::new(head, &row_clusters)?;
    if clusters.len() > 1 {
        index.head.calibration = Calibration::measure(&index, &body, &points, &clusters, &row_clusters)?;
    }
    Ok((BuiltIndex { head: index.head.encode(&row_clusters), body: vec![body] }, VectorSummary::of(points)))
}

/// Each cluster's points, ascending.
fn cluster(points: &Points<'_>) -> Vec<Vec<u32>> {
    let count = points.len();
    let mut size = if count < FLAT_BELOW { FLAT_BELOW } else { (count.isqrt() / 3).max(count / MAX_CLUSTERS) };
    loop {
        let clusters = kmeans::cluster(points, size.max(MIN_CLUSTER_ROWS));
        if clusters.len() < usize::from(ZERO_ROW) {
            return clusters;
        }
        size *= 4;
    }
}

fn encode_clusters(points: &Points<'_>, clusters: &[Vec<u32>], centroids: &Centroids) -> (Vec<u8>, Vec<Shape>) {
    let (width, rotation) = (points.width(), Rotation::new(points.width()));
    let bytes_of = |members: &Vec<u32>| members.len().div_ceil(BLOCK_ROWS) * block_bytes(width);
    let mut body = vec![0; clusters.iter().map(bytes_of).sum()];
    let mut rest = body.as_mut_slice();
    let parts: Vec<&mut [u8]> = clusters.iter().filter_map(|members| rest.split_off_mut(..bytes_of(members))).collect();

    let encode_cluster = |(cluster, (members, part)): (usize, (&Vec<u32>, &mut [u8]))| {
        let centroid = centroids.get(cluster);
        let (mut rotated, mut scratch, mut residuals) = (centroid.clone(), vec![0.0; width], Vec::new());
        rotation.apply(&mut rotated, &mut scratch);
        let mut shape = Shape::default();
        for (some, block) in members.chunks(BLOCK_ROWS).zip(part.chunks_exact_mut(block_bytes(width))) {
            points.gather(some, &centroid, &mut residuals);
            for (lane, residual) in residuals.chunks_exact_mut(width).enumerate() {
                let squared = squared_length(residual);
                shape.radius = shape.radius.max(squared.sqrt());
                shape.spread += squared / members.len() as f32;
                rotation.apply(residual, &mut scratch);
                encode(residual, &rotated, block, lane);
            }
        }
        shape
    };
    let shapes = clusters.par_iter().zip(parts).enumerate().map(encode_cluster).collect();
    (body, shapes)
}
