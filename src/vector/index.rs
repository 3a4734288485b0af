//! The head of a vector index: what a reader keeps in memory. `docs/format-vector.md` gives its bytes.

use std::ops::Range;
use std::sync::OnceLock;

use super::Metric;
use super::calibration::Calibration;
use super::centroids::Centroids;
use super::codes::{BLOCK_ROWS, block_bytes};
use super::column::MAX_DIMENSIONS;
use super::rotation::Rotation;
use super::space::Space;
use crate::codec::{Bitmap, ByteReader, put_varint};
use crate::{Error, Result};

const VERSION: u8 = 2;
/// Stands in place of a cluster number for a row whose vector is NULL.
pub(super) const NULL_ROW: u16 = u16::MAX;
/// The same for a zero vector under cosine.
pub(super) const ZERO_ROW: u16 = u16::MAX - 1;
const NO_SLOT: u32 = u32::MAX;

/// How a cluster's rows lie around its centroid.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Shape {
    /// The distance of the farthest.
    pub(super) radius: f32,
    /// Their mean squared distance.
    pub(super) spread: f32,
}

/// The stored fields of a head.
pub(super) struct Head {
    pub(super) space: Space,
    pub(super) centroids: Centroids,
    pub(super) shapes: Vec<Shape>,
    pub(super) calibration: Calibration,
}

impl Head {
    /// `row_clusters` has each row's cluster.
    pub(super) fn encode(&self, row_clusters: &[u16]) -> Vec<u8> {
        let mut out = vec![VERSION, self.space.metric as u8];
        for number in [self.space.dimensions, row_clusters.len(), self.shapes.len()] {
            put_varint(&mut out, number as u64);
        }
        out.extend(self.space.scale.to_le_bytes());
        let floats = (self.space.center.iter().copied())
            .chain(self.calibration.floats())
            .chain(self.shapes.iter().flat_map(|shape| [shape.radius, shape.spread]))
            .chain(self.centroids.steps.iter().copied());
        out.extend(floats.flat_map(f32::to_le_bytes));
        out.extend_from_slice(bytemuck::cast_slice(&self.centroids.levels));
        out.extend(row_clusters.iter().flat_map(|cluster| cluster.to_le_bytes()));
        out
    }

    fn decode(bytes: &[u8]) -> Result<(Self, Vec<u16>)> {
        fn floats(reader: &mut ByteReader<'_>, count: usize) -> Result<Vec<f32>> {
            Ok(reader.arrays(count)?.iter().map(|&bytes| f32::from_le_bytes(bytes)).collect())
        }
        let reader = &mut ByteReader::new(bytes);
        let version = reader.u8()?;
        if version != VERSION {
            return Err(Error::corrupt(format!(
                "its vector index has version {version}, and this reader knows {VERSION}"
            )));
        }
        let metric = Metric::ALL.get(usize::from(reader.u8()?));
        let dimensions = reader.varint32()? as usize;
        let (rows, clusters) = (reader.varint32()? as usize, reader.varint32()? as usize);
        let Some(&metric) = metric.filter(|_| dimensions <= MAX_DIMENSIONS && (dimensions > 0 || clusters == 0)) else {
            return Err(Error::corrupt("its vector index has an impossible metric or length"));
        };
        let mut space = Space::new(metric, dimensions, f64::from_le_bytes(reader.arrays(1)?[0]));
        space.center = floats(reader, space.width())?;
        let calibration = Calibration::from_floats(&floats(reader, Calibration::FLOATS)?);
        let shapes = floats(reader, 2 * clusters)?;
        let shapes = shapes.as_chunks().0.iter().map(|&[radius, spread]| Shape { radius, spread }).collect();
        let steps = floats(reader, clusters)?;
        let levels = bytemuck::cast_slice(reader.take(clusters * space.width())?).to_vec();
        let row_clusters = reader.arrays(rows)?.iter().map(|&bytes| u16::from_le_bytes(bytes)).collect();
        Ok((Self { space, centroids: Centroids { steps, levels }, shapes, calibration }, row_clusters))
    }
}

/// A parsed head. A *slot* is a place for one row in the body: sixteen to a block, cluster after
/// cluster, each cluster's rows ascending and padded to whole blocks.
pub(crate) struct VectorIndex {
    pub(super) head: Head,
    pub(super) rotation: Rotation,
    pub(super) centroid_lengths: Vec<f32>,
    /// The first block of each cluster, then the number of blocks.
    starts: Vec<u32>,
    /// For each block, the slots that hold a row.
    pub(super) filled: Vec<u16>,
    /// The row in each slot.
    pub(super) rows: Vec<u32>,
    /// The slot of each row, made for the first search that has a filter or deletes.
    slots: OnceLock<Vec<u32>>,
    matching: Bitmap,
    zero: Bitmap,
    len: u32,
}

impl VectorIndex {
    pub(crate) fn open(head: &[u8]) -> Result<Self> {
        let (head, row_clusters) = Head::decode(head)?;
        Self::new(head, &row_clusters)
    }

    pub(super) fn new(head: Head, row_clusters: &[u16]) -> Result<Self> {
        let mut sizes = vec![0u32; head.shapes.len()];
        for &cluster in row_clusters.iter().filter(|&&cluster| cluster < ZERO_ROW) {
            *sizes.get_mut(usize::from(cluster)).ok_or_else(|| Error::corrupt("a row is in no vector cluster"))? += 1;
        }
        let mut starts = vec![0];
        sizes.iter().for_each(|size| starts.push(starts[starts.len() - 1] + size.div_ceil(BLOCK_ROWS as u32)));

        let blocks = starts[sizes.len()] as usize;
        let (mut filled, mut rows) = (vec![0u16; blocks], vec![0; blocks * BLOCK_ROWS]);
        let mut next: Vec<usize> = starts.iter().map(|&block| block as usize * BLOCK_ROWS).collect();
        let (mut matching, mut zero) =
            (Bitmap::empty(row_clusters.len() as u32), Bitmap::empty(row_clusters.len() as u32));
        for (row, &cluster) in (0..).zip(row_clusters) {
            match cluster {
                NULL_ROW => {}
                ZERO_ROW => zero.insert(row),
                _ => {
                    let slot = &mut next[usize::from(cluster)];
                    rows[*slot] = row;
                    filled[*slot / BLOCK_ROWS] |= 1 << (*slot % BLOCK_ROWS);
                    *slot += 1;
                    matching.insert(row);
                }
            }
        }
        let (rotation, len) = (Rotation::new(head.space.width()), sizes.iter().sum());
        let centroid_lengths = head.centroids.lengths(head.space.width());
        Ok(Self { head, rotation, centroid_lengths, starts, filled, rows, slots: OnceLock::new(), matching, zero, len })
    }

    /// The most memory that this holds.
    pub(crate) fn resident_bytes(&self) -> usize {
        let per_cluster = self.head.centroids.levels.len() + 20 * self.starts.len();
        let per_row = self.matching.len() as usize * 17 / 4 + self.filled.len() * (2 + 4 * BLOCK_ROWS);
        size_of::<Self>() + 12 * self.head.space.width() + per_cluster + per_row
    }

    /// The rows that have a distance from a query.
    pub(crate) fn matching_rows(&self) -> &Bitmap {
        &self.matching
    }

    /// The rows that hold a zero vector under cosine.
    pub(crate) fn zero_rows(&self) -> &Bitmap {
        &self.zero
    }

    /// How many rows have a distance from a query.
    pub(crate) fn len(&self) -> u32 {
        self.len
    }

    /// The length of the body.
    pub(crate) fn code_bytes(&self) -> usize {
        self.filled.len() * block_bytes(self.head.space.width())
    }

    pub(super) fn blocks_of(&self, cluster: usize) -> Range<usize> {
        self.starts[cluster] as usize..self.starts[cluster + 1] as usize
    }

    pub(super) fn bytes_of(&self, cluster: usize) -> Range<u64> {
        let size = block_bytes(self.head.space.width()) as u64;
        u64::from(self.starts[cluster]) * size..u64::from(self.starts[cluster + 1]) * size
    }

    /// For each block, the slots whose rows are allowed. Takes time for each allowed row or for each
    /// other row, whichever are fewer.
    pub(super) fn masks_of(&self, allowed: &Bitmap) -> Vec<u16> {
        let slots = self.slots.get_or_init(|| {
            let mut slots = vec![NO_SLOT; self.matching.len() as usize];
            for (slot, &row) in self.rows.iter().enumerate() {
                if self.filled[slot / BLOCK_ROWS] >> (slot % BLOCK_ROWS) & 1 == 1 {
                    slots[row as usize] = slot as u32;
                }
            }
            slots
        });
        let most = allowed.count() > allowed.len() / 2;
        let (mut masks, flip) = if most { (self.filled.clone(), u64::MAX) } else { (vec![0; self.filled.len()], 0) };
        for ((&allowed, &matching), slots) in allowed.words().iter().zip(self.matching.words()).zip(slots.chunks(64)) {
            let mut exceptions = (allowed ^ flip) & matching;
            while exceptions != 0 {
                let slot = slots[exceptions.trailing_zeros() as usize] as usize;
                masks[slot / BLOCK_ROWS] ^= 1 << (slot % BLOCK_ROWS);
                exceptions &= exceptions - 1;
            }
        }
        masks
    }
}
