//! An indexed vector column, and the reading of its true vectors.

use arrow::datatypes::DataType;

use crate::Result;
use crate::format::{Column, FieldId, IndexMeta, IndexSettings};
use crate::table::{DataFile, OpenFile, SearchStats, Snapshot};
use crate::vector::{Element, Graph, Metric, Stored, VectorSummary, element_of};

/// The most bytes of one file's true vectors that are held at once.
pub(super) const CHUNK_BYTES: usize = 8 << 20;

/// A column that has a vector index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct VectorColumn {
    pub(super) field: FieldId,
    pub(super) metric: Metric,
    element: Element,
    /// Unknown in a list column that has held no vector yet.
    pub(super) dimensions: Option<u32>,
}

impl VectorColumn {
    pub(super) fn of(snapshot: &Snapshot, column: &Column) -> Option<Self> {
        let Some(IndexSettings::Vector(settings)) = &column.index else { return None };
        let element = element_of(column.field.data_type())?;
        let mut this = Self { field: column.id, metric: settings.metric, element, dimensions: None };
        this.dimensions = match column.field.data_type() {
            DataType::FixedSizeList(_, len) => Some(*len as u32),
            _ => snapshot
                .files()
                .iter()
                .filter_map(|file| Some(this.meta(file)?.summary.dimensions))
                .find(|&len| len > 0),
        };
        Some(this)
    }

    /// `None` if the file predates the column.
    pub(super) fn meta(self, file: &DataFile) -> Option<&IndexMeta<VectorSummary>> {
        file.entry().meta.vectors.iter().find(|index| index.field == self.field)
    }

    /// How many of a file's rows have a distance from a query.
    pub(super) fn rows_in(self, file: &DataFile) -> usize {
        self.meta(file).map_or(0, |meta| meta.summary.rows as usize)
    }

    pub(super) fn graph_bytes_per_row(self) -> usize {
        Graph::bytes_per_row(self.metric, self.dimensions.unwrap_or(1))
    }

    pub(super) fn row_bytes(self) -> usize {
        self.dimensions.unwrap_or(1) as usize * self.element.size()
    }

    /// How many vectors make a chunk.
    pub(super) fn chunk_rows(self) -> usize {
        (CHUNK_BYTES / self.row_bytes()).min(1 << 16)
    }

    /// Maps the vectors of these rows, which all have one, in one round of reads. `map` sees each once.
    pub(super) async fn map<T>(
        self,
        file: &OpenFile,
        rows: &[u32],
        stats: &SearchStats,
        mut map: impl FnMut(Stored<'_>) -> Result<T> + Send,
    ) -> Result<Vec<T>> {
        let (directory, mut view) = (file.directory(), file.view());
        let mapped = view.run(|source| {
            if source.is_remote() {
                rows.iter().for_each(|&row| directory.want_vector(source, self.field, row));
                source.ready()?;
            }
            let read = |&row: &u32| {
                Ok(Stored { element: self.element, bytes: directory.vector_bytes(source, self.field, row)? })
            };
            let vectors: Vec<Stored<'_>> = rows.iter().map(read).collect::<Result<_>>()?;
            Stored::prefetched(&vectors).map(&mut map).collect()
        });
        let mapped = mapped.await;
        stats.page_bytes_read.add(view.bytes_read());
        mapped
    }
}
