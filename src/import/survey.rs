//! The first pass over a file: its columns, and what they hold.

use std::sync::Arc;

use arrow::datatypes::FieldRef;
use futures::TryStreamExt;
use futures::stream::BoxStream;
use indexmap::IndexMap;

use super::Import;
use super::parquet::ParquetFile;
use super::source::{Kind, Source};
use super::tasks::{blocking, in_parallel, produce};
use super::text::{Chunk, cut};
use super::types::{Cell, NumberStyle, Profile};
use crate::Result;
use crate::format::is_same_name;

/// A JSON file with more keys than this uses them as data.
const MAX_JSON_COLUMNS: usize = 4096;

#[derive(Clone)]
pub(super) enum File {
    Parquet(Arc<ParquetFile>),
    Text(Source),
}

impl File {
    pub(super) fn source(&self) -> &Source {
        match self {
            Self::Parquet(file) => &file.source,
            Self::Text(source) => source,
        }
    }
}

/// What a file holds under one name.
pub(super) enum Content {
    Typed(FieldRef),
    Cells(Box<Profile>, NumberStyle),
}

pub(super) struct Survey {
    pub(super) file: File,
    pub(super) columns: IndexMap<String, Content>,
}

/// What some rows of a text file hold.
#[derive(Default)]
struct Tally {
    columns: IndexMap<String, Profile>,
    has_semicolons: bool,
    empty_rows: usize,
    first_empty_line: Option<u64>,
}

impl Import {
    pub(super) fn chunks(&self, source: &Source) -> BoxStream<'static, Result<Chunk>> {
        let (import, source) = (self.clone(), source.clone());
        produce(2, move |emit| cut(&source, &import.options, &import.progress, emit))
    }

    /// Of the columns that are to hold `vectors`, only the length is found.
    pub(super) async fn survey(self, source: Source, vectors: Arc<[String]>) -> Result<Survey> {
        let mut survey = match source.format.kind {
            Kind::Parquet => {
                let file = blocking(move || ParquetFile::open(source)).await?;
                let mut columns = IndexMap::new();
                for field in file.fields() {
                    if columns.insert(field.name().clone(), Content::Typed(Arc::clone(&field))).is_some() {
                        return Err(file.source.invalid(format_args!("two columns are named '{}'", field.name())));
                    }
                }
                Survey { file: File::Parquet(Arc::new(file)), columns }
            }
            _ => Survey { columns: self.survey_text(&source, vectors).await?, file: File::Text(source) },
        };
        let source = survey.file.source();
        if survey.columns.is_empty() {
            self.progress.note(format!("{} is empty", source.name));
            return Ok(survey);
        }
        for (name, value) in &source.partition {
            let cell = value.as_deref().map(|text| Cell::unplaced(0, text));
            let profile = Box::new(Profile::of(cell.as_slice(), &source.name));
            survey.columns.entry(name.clone()).or_insert(Content::Cells(profile, NumberStyle::Plain));
        }
        Ok(survey)
    }

    async fn survey_text(&self, source: &Source, vectors: Arc<[String]>) -> Result<IndexMap<String, Content>> {
        let (options, file) = (Arc::clone(&self.options), source.clone());
        let mut parts = in_parallel(self.chunks(source), move |chunk| {
            chunk.with_cells(&file, &options, |cells| {
                let profiles = cells.columns.into_iter().map(|(name, cells)| {
                    let is_vector = vectors.iter().any(|vector| is_same_name(vector, &name));
                    (name, if is_vector { Profile::of_vectors(&cells) } else { Profile::of(&cells, &file.name) })
                });
                Ok(Tally {
                    columns: profiles.collect(),
                    has_semicolons: chunk.has_semicolons(),
                    empty_rows: cells.empty_lines.len(),
                    first_empty_line: cells.empty_lines.first().copied(),
                })
            })
        });
        let mut all = Tally::default();
        while let Some(part) = parts.try_next().await? {
            part.columns.into_iter().for_each(|(name, profile)| all.columns.entry(name).or_default().merge(profile));
            if source.format.kind == Kind::Json && all.columns.len() > MAX_JSON_COLUMNS {
                return Err(
                    source.invalid(format_args!("its records have more than {MAX_JSON_COLUMNS} different keys"))
                );
            }
            all.has_semicolons = part.has_semicolons;
            all.empty_rows += part.empty_rows;
            all.first_empty_line = all.first_empty_line.or(part.first_empty_line);
        }
        if let Some(line) = all.first_empty_line {
            let (rows, name) = (all.empty_rows, &source.name);
            self.progress.note(format!("left out {rows} row(s) of {name} with no values, the first on line {line}"));
        }
        let given = self.options.decimal;
        let has_commas =
            given.is_none() && all.has_semicolons && all.columns.values().any(Profile::needs_decimal_comma);
        if has_commas {
            self.progress.note(format!(
                "read the numbers of {} with a decimal comma; if that is wrong, use {}",
                source.name,
                self.options.spelled("decimal", '.')
            ));
        } else if given.is_none()
            && all.has_semicolons
            && !all.columns.values().any(Profile::needs_decimal_point)
            && let Some(number) = all.columns.values().find_map(Profile::doubtful_point)
        {
            self.progress.note(format!(
                "read {} on line {} of {} as a fraction; if its point parts thousands, use {}",
                number.shown,
                number.line,
                source.name,
                self.options.spelled("decimal", ',')
            ));
        }
        let settled = all.columns.into_iter().map(|(name, mut profile)| {
            let style = profile.settle_style(given, has_commas);
            (name, Content::Cells(Box::new(profile), style))
        });
        Ok(settled.collect())
    }
}
