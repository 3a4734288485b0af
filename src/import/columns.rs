//! Brings together the columns of all files, the user's options and any table that is there.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::logical_expr::type_coercion::binary::binary_numeric_coercion;
use futures::{StreamExt, TryStreamExt, stream};
use indexmap::{IndexMap, IndexSet};

use super::Import;
use super::rows::{FilePlan, Plan};
use super::source::Kind;
use super::survey::{Content, File, Survey};
use super::types::{DateOrder, NumberStyle, Profile, Reading};
use crate::format::{is_same_name, only_name_like};
use crate::{Definition, Error, Result};

/// How many files are surveyed at once. Each text file has all cores at work on it besides.
const FILES_AT_ONCE: usize = 4;

/// What is known of one column, over all files.
#[derive(Default)]
struct Column {
    /// As the table has it, or else as the Parquet files do.
    field: Option<FieldRef>,
    is_in_table: bool,
    /// Of its values in text files.
    profile: Profile,
    declared: Option<DataType>,
    is_text: bool,
    is_vector: bool,
}

type Columns = IndexMap<String, Column>;

impl Import {
    /// Reads text files to their end, and the footers of Parquet files.
    pub(super) async fn plan(&self, table: Option<&Definition>) -> Result<Plan> {
        self.progress.reset();
        let sources = self.list().await?;
        if self.options.columns.is_some() && !sources.iter().any(|source| matches!(source.format.kind, Kind::Csv(_))) {
            let option = self.options.spelled("columns", "...");
            return Err(Error::invalid(format!("{option} names the columns of CSV files, and none was given")));
        }
        let texts = sources.iter().filter(|source| source.format.kind != Kind::Parquet);
        self.progress.start_pass(true, texts.map(|source| source.size).sum());

        let (mut columns, mut vectors) = (Columns::new(), self.options.listed("vector")?);
        for stored in table.iter().flat_map(|table| table.columns()) {
            let (field, is_vector) = (Some(Arc::clone(&stored.field)), stored.vector_settings().is_some());
            vectors.extend(is_vector.then(|| stored.name().to_owned()));
            columns
                .insert(stored.name().to_owned(), Column { field, is_in_table: true, is_vector, ..Column::default() });
        }
        let (import, vectors) = (self.clone(), Arc::<[String]>::from(vectors));
        let surveys = stream::iter(sources).map(move |source| import.clone().survey(source, Arc::clone(&vectors)));
        let mut surveys = surveys.buffered(FILES_AT_ONCE).boxed();
        let (mut files, mut empty) = (Vec::new(), None);
        while let Some(survey) = surveys.try_next().await? {
            match survey.columns.is_empty() {
                true => empty = Some(survey.file.source().invalid("it is empty")),
                false => files.push(add_file(survey, &mut columns, table)?),
            }
        }
        if let Some(error) = empty.filter(|_| files.is_empty()) {
            return Err(error);
        }
        self.apply_options(&mut columns)?;
        let decided = columns.iter().map(|(name, column)| self.decide(name, column));
        let (fields, readings): (Vec<_>, _) = decided.collect::<Result<_>>()?;
        Ok(Plan { schema: Arc::new(Schema::new(fields)), readings, files })
    }

    fn apply_options(&self, columns: &mut Columns) -> Result<()> {
        for name in self.options.listed("text")? {
            named(columns, &name)?.is_text = true;
        }
        for name in self.options.listed("vector")? {
            named(columns, &name)?.is_vector = true;
        }
        for (name, data_type) in &self.options.types {
            let column = named(columns, name)?;
            if let Some(field) = &column.field
                && crate::format::plain_type(field.data_type()) != *data_type
            {
                let (holder, held) = (if column.is_in_table { "table" } else { "Parquet file" }, field.data_type());
                return Err(Error::invalid(format!(
                    "column '{name}' cannot be {data_type}: the {holder} has it as {held}"
                )));
            }
            column.declared = Some(data_type.clone());
        }
        Ok(())
    }

    fn decide(&self, name: &str, column: &Column) -> Result<(FieldRef, Reading)> {
        let (options, profile) = (&self.options, &column.profile);
        let vectors_of_any_length = || DataType::new_list(DataType::Float32, true);
        let mut data_type = match (&column.field, &column.declared) {
            (Some(field), _) if column.is_vector && field.data_type().is_string() => vectors_of_any_length(),
            (Some(field), _) => field.data_type().clone(),
            (None, Some(declared)) => declared.clone(),
            (None, None) if column.is_text => profile.text_type(),
            (None, None) if column.is_vector => match profile.dimensions.and_then(|len| len.try_into().ok()) {
                Some(len) => DataType::new_fixed_size_list(DataType::Float32, len, true),
                None => vectors_of_any_length(),
            },
            (None, None) => {
                let mut notes = Vec::new();
                profile.explain(name, options, &mut notes);
                notes.into_iter().for_each(|note| self.progress.note(note));
                profile.data_type()
            }
        };
        let date_order = match options.date_order.map_or_else(|| profile.date_order(), Ok) {
            Ok(order) => order,
            Err(example) if data_type.is_temporal() && !options.for_query => {
                return Err(Error::invalid(format!(
                    "{}, line {}: {} in column '{name}' may have the day or the month first, and no other row tells \
                     which. Use {} or {}, or keep it as text with {}",
                    example.file,
                    example.line,
                    example.shown,
                    options.spelled("date_order", "dmy"),
                    options.spelled("date_order", "mdy"),
                    options.spelled("types", format_args!("{name}=text"))
                )));
            }
            Err(_) => {
                if data_type.is_temporal() {
                    data_type = DataType::Utf8;
                }
                DateOrder::DayFirst
            }
        };
        let field = column.field.as_deref().filter(|field| *field.data_type() == data_type).cloned();
        let field = field.unwrap_or_else(|| Field::new(name, data_type, true));
        let (is_declared, is_vector) = (column.declared.is_some(), column.is_vector);
        let reading = Reading { style: NumberStyle::Plain, date_order, is_declared, is_vector };
        Ok((Arc::new(field.with_name(name).with_nullable(true)), reading))
    }
}

/// The column that the user means.
fn named<'a>(columns: &'a mut Columns, name: &str) -> Result<&'a mut Column> {
    let names = columns.keys().map(String::as_str);
    match columns.get_index_of(only_name_like(name, names.clone()).unwrap_or(name)) {
        Some(at) => Ok(&mut columns[at]),
        None => {
            let names: Vec<_> = names.collect();
            Err(Error::invalid(format!("there is no column '{name}'; the columns are: {}", names.join(", "))))
        }
    }
}

/// Matches a file's columns to those known, and adds the rest unless there is a table.
fn add_file(survey: Survey, columns: &mut Columns, table: Option<&Definition>) -> Result<FilePlan> {
    let names: IndexSet<String> = survey.columns.keys().cloned().collect();
    let (mut places, known) = (IndexMap::new(), columns.len());
    for (name, content) in survey.columns {
        let in_other_case = || {
            let other = only_name_like(&name, columns.keys().take(known).map(String::as_str))?;
            let is_alone = names.iter().filter(|own| is_same_name(own, &name)).count() == 1;
            columns.get_index_of(other).filter(|_| is_alone)
        };
        let at = match (columns.get_index_of(&name).or_else(in_other_case), table) {
            (Some(at), _) => at,
            (None, None) => columns.insert_full(name.clone(), Column::default()).0,
            (None, Some(table)) => {
                let stored: Vec<_> = table.columns().iter().map(|column| column.name()).collect();
                return Err(survey.file.source().invalid(format_args!(
                    "the table has no column '{name}'; its columns are: {}. Add one with ALTER TABLE",
                    stored.join(", ")
                )));
            }
        };
        let style = match content {
            Content::Cells(profile, style) => {
                columns[at].profile.merge(*profile);
                style
            }
            Content::Typed(field) => {
                columns[at].add_typed(field, matches!(&survey.file, File::Parquet(file) if file.has_far_times));
                NumberStyle::Plain
            }
        };
        places.insert(name, (at, style));
    }
    Ok(FilePlan { file: survey.file, places })
}

impl Column {
    /// Of two numeric types the wider is taken, as is the type that holds far times. Otherwise the first
    /// stands. The load checks that every value fits.
    fn add_typed(&mut self, field: FieldRef, has_far_times: bool) {
        match &mut self.field {
            _ if self.is_in_table => {}
            Some(first) if has_far_times && (field.data_type().is_temporal() || field.data_type().is_nested()) => {
                *first = field;
            }
            Some(first) if !first.data_type().is_null() => {
                if let Some(wider) = binary_numeric_coercion(first.data_type(), field.data_type()) {
                    Arc::make_mut(first).set_data_type(wider);
                }
            }
            first => *first = Some(field),
        }
    }
}
