//! A dictionary that speaks for some files: a term run, or one file's own.

use std::ops::Range;
use std::sync::Arc;

use futures::future::try_join;

use crate::codec::Region;
use crate::format::FieldId;
use crate::manifest::TermRun;
use crate::storage::View;
use crate::table::{DataFile, OpenBlob, OpenFile, Snapshot};
use crate::text::{Dictionary, Records, TextIndex, open_run};
use crate::{Error, Result};

pub(super) enum TermSource {
    Run(Arc<OpenBlob>, Dictionary),
    File(Arc<OpenFile>, Arc<TextIndex>, Range<u64>),
}

impl TermSource {
    pub(super) fn of_run(snapshot: &Snapshot, run: &TermRun) -> Result<Self> {
        let blob = snapshot.open_blob(&run.blob)?;
        let dictionary = open_run(blob.head()).map_err(|error| error.in_file(blob.view().name()))?;
        Ok(Self::Run(blob, dictionary))
    }

    /// The file must have an index on the column.
    pub(super) async fn of_file(file: &DataFile, field: FieldId) -> Result<Self> {
        let (open, index) = try_join(file.open(), file.text_index(field)).await?;
        match (index, file.entry().meta.text.iter().find(|index| index.field == field)) {
            (Some(index), Some(meta)) => Ok(Self::File(open, index, meta.body.clone())),
            _ => Err(Error::corrupt("a text index is missing").in_file(open.view().name())),
        }
    }

    /// `None` if `source` is damaged. A write then goes on without merging it, and OPTIMIZE repairs it.
    pub(super) async fn if_intact(source: Result<Self>) -> Result<Option<Self>> {
        let checked = async {
            let source = source?;
            source.view().run(|bytes| source.dictionary().read_all(Region::new(bytes, source.body()))).await?;
            Ok(source)
        };
        match checked.await {
            Err(Error::Corrupt { .. }) => Ok(None),
            source => source.map(Some),
        }
    }

    pub(super) fn dictionary(&self) -> &Dictionary {
        match self {
            Self::Run(_, dictionary) => dictionary,
            Self::File(_, index, _) => index.dictionary(),
        }
    }

    pub(super) fn records(&self) -> Records {
        match self {
            Self::Run(..) => Records::Run,
            Self::File(..) => Records::Index,
        }
    }

    pub(super) fn view(&self) -> View<'_> {
        match self {
            Self::Run(blob, _) => blob.view(),
            Self::File(file, ..) => file.view(),
        }
    }

    /// Where the dictionary's offsets count from, and end, in its view.
    pub(super) fn body(&self) -> Range<u64> {
        match self {
            Self::Run(blob, _) => blob.body(),
            Self::File(.., body) => body.clone(),
        }
    }
}
