//! Groups points into clusters, in time linear in their number.
//!
//! A tree of small k-means runs makes the clusters, and lists siblings side by side. A few rounds in
//! which each point may move to one of the clusters around its own then mend the seams between branches.
//! The result depends on the points alone, not on the number of threads.

use rayon::prelude::*;

use super::centroids::Centroids;
use super::floats::{add_scaled, squared_distance};
use super::nearest::Panels;
use super::space::Points;

const MAX_BRANCHES: usize = 48;
/// Deeper than this, splits are only peeling outliers off a mass of equal points.
const MAX_DEPTH: u32 = 8;
const SAMPLES_PER_CENTER: usize = 40;
const TRAINING_ROUNDS: usize = 4;
const MENDING_ROUNDS: usize = 3;
const MAX_NEIGHBOURS: usize = 160;
/// How many points are converted at a time.
pub(super) const BATCH: usize = 96;

/// Clusters of about `size` points each, none empty.
pub(super) fn cluster(points: &Points<'_>, size: usize) -> Vec<Vec<u32>> {
    let mut clusters = split(points, (0..points.len() as u32).collect(), size, 0);
    if clusters.len() > MAX_BRANCHES {
        let mut centers = means(points, &clusters);
        let neighbours = neighbours(&centers);
        for round in 1..=MENDING_ROUNDS {
            clusters = mend(points, &clusters, &centers, &neighbours);
            if round < MENDING_ROUNDS {
                let moved = centers.par_iter_mut().zip(&clusters).filter(|(_, members)| !members.is_empty());
                moved.for_each(|(center, members)| *center = mean(points, members));
            }
        }
    }
    clusters.retain(|members| !members.is_empty());
    clusters
}

pub(super) fn means(points: &Points<'_>, clusters: &[Vec<u32>]) -> Vec<Vec<f32>> {
    clusters.par_iter().map(|members| mean(points, members)).collect()
}

fn mean(points: &Points<'_>, members: &[u32]) -> Vec<f32> {
    let (mut mean, mut batch) = (vec![0.0; points.width()], Vec::new());
    for some in members.chunks(BATCH) {
        points.gather(some, &[], &mut batch);
        batch.chunks_exact(mean.len()).for_each(|point| add_scaled(&mut mean, 1.0 / members.len() as f32, point));
    }
    mean
}

fn split(points: &Points<'_>, members: Vec<u32>, size: usize, depth: u32) -> Vec<Vec<u32>> {
    if members.len() <= 2 * size {
        return vec![members];
    }
    let leaves = members.len().div_ceil(size);
    let branches = if leaves <= MAX_BRANCHES { leaves } else { (leaves.isqrt() + 1).min(MAX_BRANCHES) };
    let groups = if depth < MAX_DEPTH { divide(points, &members, branches) } else { Vec::new() };
    if groups.len() < 2 {
        return members.chunks(size).map(<[u32]>::to_vec).collect();
    }
    groups.into_par_iter().flat_map_iter(|group| split(points, group, size, depth + 1)).collect()
}

/// One k-means run, trained on a sample: at most `count` groups, none empty.
pub(super) fn divide(points: &Points<'_>, members: &[u32], count: usize) -> Vec<Vec<u32>> {
    let mut random = fastrand::Rng::with_seed(members.len() as u64);
    let picked = random.choose_multiple(members.iter().copied(), members.len().min(count * SAMPLES_PER_CENTER));
    let origin = mean(points, &picked[..picked.len().min(64)]);
    let mut sample = Vec::new();
    points.gather(&picked, &origin, &mut sample);
    let centers = train(&sample, points.width(), count, &mut random);
    let panels = Panels::new(centers.iter().map(Vec::as_slice), &vec![0.0; points.width()]);

    let mut groups = vec![Vec::new(); centers.len()];
    for (&member, group) in members.iter().zip(assign(points, members, &panels, &origin)) {
        groups[group as usize].push(member);
    }
    groups.retain(|group| !group.is_empty());
    groups
}

/// The nearest centre to each member. `origin` is the place that the panels are relative to.
pub(super) fn assign(points: &Points<'_>, members: &[u32], panels: &Panels, origin: &[f32]) -> Vec<u32> {
    let assign_some = |members: &[u32]| {
        let (mut batch, mut nearest) = (Vec::new(), Vec::with_capacity(members.len()));
        for members in members.chunks(BATCH) {
            points.gather(members, origin, &mut batch);
            panels.assign(&batch, &mut nearest);
        }
        nearest
    };
    members.par_chunks(16 * BATCH).flat_map_iter(assign_some).collect()
}

fn train(sample: &[f32], width: usize, count: usize, random: &mut fastrand::Rng) -> Vec<Vec<f32>> {
    let mut centers = seed(sample, width, count, random);
    let (origin, mut nearest) = (vec![0.0; width], Vec::new());
    for _ in 0..TRAINING_ROUNDS {
        nearest.clear();
        Panels::new(centers.iter().map(Vec::as_slice), &origin).assign(sample, &mut nearest);
        let mut sizes = vec![0u32; centers.len()];
        nearest.iter().for_each(|&center| sizes[center as usize] += 1);
        centers.iter_mut().zip(&sizes).filter(|(_, size)| **size > 0).for_each(|(center, _)| center.fill(0.0));
        for (point, &center) in sample.chunks_exact(width).zip(&nearest) {
            add_scaled(&mut centers[center as usize], 1.0 / sizes[center as usize] as f32, point);
        }
    }
    centers
}

/// k-means++, taking the farthest of three draws so that a separate group is seldom left without a centre.
fn seed(sample: &[f32], width: usize, count: usize, random: &mut fastrand::Rng) -> Vec<Vec<f32>> {
    let mut gaps = vec![f32::INFINITY; sample.len() / width];
    let mut centers = vec![sample[..width].to_vec()];
    while centers.len() < count {
        for (gap, point) in gaps.iter_mut().zip(sample.chunks_exact(width)) {
            *gap = gap.min(squared_distance(point, &centers[centers.len() - 1]));
        }
        let total: f32 = gaps.iter().sum();
        let mut draw = || {
            let mut left = random.f32() * total;
            gaps.iter().position(|gap| {
                left -= gap;
                left < 0.0
            })
        };
        let Some(next) = (0..3).filter_map(|_| draw()).max_by(|&a, &b| gaps[a].total_cmp(&gaps[b])) else { break };
        centers.push(sample[next * width..][..width].to_vec());
    }
    centers
}

/// For each centre: itself, then the others nearest to it.
fn neighbours(centers: &[Vec<f32>]) -> Vec<Vec<u32>> {
    let count = (centers.len() / 8).next_multiple_of(16).min(MAX_NEIGHBOURS);
    let rounded = Centroids::round(centers.iter().map(Vec::as_slice));
    let nearest_to = |(own, center): (usize, &Vec<f32>)| {
        let distances = rounded.squared_distances(center);
        let mut others: Vec<u32> = (0..centers.len() as u32).filter(|&other| other as usize != own).collect();
        others.select_nth_unstable_by_key(count - 1, |&other| distances[other as usize].to_bits());
        [&[own as u32], &others[..count - 1]].concat()
    };
    centers.par_iter().enumerate().map(nearest_to).collect()
}

fn mend(points: &Points<'_>, clusters: &[Vec<u32>], centers: &[Vec<f32>], neighbours: &[Vec<u32>]) -> Vec<Vec<u32>> {
    let choices: Vec<Vec<u32>> = (clusters, centers, neighbours)
        .into_par_iter()
        .map(|(members, center, around)| {
            let panels = Panels::new(around.iter().map(|&other| centers[other as usize].as_slice()), center);
            assign(points, members, &panels, center)
        })
        .collect();
    let mut mended = vec![Vec::new(); clusters.len()];
    for ((members, around), choices) in clusters.iter().zip(neighbours).zip(choices) {
        for (&member, choice) in members.iter().zip(choices) {
            mended[around[choice as usize] as usize].push(member);
        }
    }
    mended.par_iter_mut().for_each(|members| members.sort_unstable());
    mended
}
