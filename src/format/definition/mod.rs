//! A table's columns, indexes and keys.

mod column;
mod difference;
mod options;
mod stored;
#[cfg(test)]
mod tests;

use std::collections::HashSet;
use std::sync::Arc;

use arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use serde::{Deserialize, Serialize};

pub(super) use self::column::ADDED_AS;
pub(crate) use self::column::{Column, FieldId, IndexSettings, is_added_field, is_row_id_field};
#[cfg(feature = "import")]
pub(crate) use self::options::{is_same_name, only_name_like};
use super::types::{is_scalar, table_field};
use crate::text::{Analyzer, TextColumn, TextSettings};
use crate::vector::{VectorSettings, is_vector_type};
use crate::{Error, Result};

/// A table's columns, indexes and keys. Cheap to clone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "stored::StoredDefinition", into = "stored::StoredDefinition")]
pub struct Definition(Arc<Resolved>);

/// What a definition is made of.
#[derive(Clone, Debug, PartialEq)]
struct Parts {
    /// Ascending by id.
    columns: Vec<Column>,
    primary_key: Vec<FieldId>,
    cluster_by: Option<FieldId>,
    next_id: u32,
}

/// The parts, and what follows from them.
#[derive(Debug, PartialEq)]
struct Resolved {
    parts: Parts,
    schema: SchemaRef,
    row_id: Column,
    score: FieldRef,
}

impl Definition {
    /// A table of these columns, with no index. Columns marked as ours (`score`, `_id`) are left out.
    ///
    /// Types are kept, but for those that only describe how one batch lies in memory: dictionary
    /// keys are widened to 32 bits, dictionaries of anything but strings and run-end encodings are
    /// unpacked, and list views become lists. Parquet has no seconds and no 64-bit dates, so times
    /// in seconds become milliseconds, and `Date64` becomes `Date32`.
    pub fn new(schema: &Schema) -> Result<Self> {
        let fields = schema.fields().iter().filter(|field| !is_added_field(field));
        let columns = fields
            .zip(1..)
            .map(|(field, id)| Ok(Column { id: FieldId(id), field: table_field(field)?, index: None }))
            .collect::<Result<Vec<_>>>()?;
        Parts { next_id: columns.len() as u32 + 1, columns, primary_key: Vec::new(), cluster_by: None }.resolve()
    }

    /// Adds a text index.
    pub fn with_text(self, column: &str, settings: TextSettings) -> Result<Self> {
        self.with_index(column, IndexSettings::Text(settings))
    }

    /// Adds a vector index.
    pub fn with_vector(self, column: &str, settings: VectorSettings) -> Result<Self> {
        self.with_index(column, IndexSettings::Vector(settings))
    }

    fn with_index(self, column: &str, settings: IndexSettings) -> Result<Self> {
        self.change(|parts| {
            let at = parts.position(column)?;
            if parts.columns[at].index.replace(settings).is_some() {
                return Err(Error::invalid(format!("column '{column}' already has an index")));
            }
            Ok(())
        })
    }

    /// Sets the primary key, whose columns become NOT NULL.
    pub fn with_primary_key(self, columns: &[&str]) -> Result<Self> {
        self.change(|parts| {
            parts.primary_key.clear();
            for name in columns {
                let at = parts.position(name)?;
                let column = &mut parts.columns[at];
                if parts.primary_key.contains(&column.id) {
                    return Err(Error::invalid(format!("the primary key names column '{name}' twice")));
                }
                Arc::make_mut(&mut column.field).set_nullable(false);
                parts.primary_key.push(column.id);
            }
            Ok(())
        })
    }

    /// Sets the column that compaction arranges rows by: a scalar or a vector.
    pub fn with_cluster_by(self, column: &str) -> Result<Self> {
        self.change(|parts| {
            parts.cluster_by = Some(parts.columns[parts.position(column)?].id);
            Ok(())
        })
    }

    /// Allows NULL in every column outside the primary key. Use it on a schema that a query
    /// inferred, where NOT NULL describes the rows at hand and is no rule for later ones.
    pub fn with_nullable_columns(self) -> Self {
        let mut parts = self.0.parts.clone();
        for column in parts.columns.iter_mut().filter(|column| !parts.primary_key.contains(&column.id)) {
            Arc::make_mut(&mut column.field).set_nullable(true);
        }
        parts.resolve_unchecked()
    }

    /// Adds a column, which is NULL in the rows that exist.
    pub(crate) fn with_column(self, field: &Field) -> Result<Self> {
        if !field.is_nullable() {
            let name = field.name();
            return Err(Error::invalid(format!("the new column '{name}' must allow NULL, which existing rows get")));
        }
        self.change(|parts| {
            parts.columns.push(Column { id: FieldId(parts.next_id), field: table_field(field)?, index: None });
            parts.next_id += 1;
            Ok(())
        })
    }

    /// Drops a column and its index. If it is the clustering key, the table is left with none.
    pub(crate) fn without_column(self, name: &str) -> Result<Self> {
        self.change(|parts| {
            let id = parts.columns.remove(parts.position(name)?).id;
            if parts.primary_key.contains(&id) {
                return Err(Error::invalid(format!("column '{name}' is in the primary key and cannot be dropped")));
            }
            parts.cluster_by.take_if(|key| *key == id);
            Ok(())
        })
    }

    pub(crate) fn with_renamed_column(self, old: &str, new: &str) -> Result<Self> {
        self.change(|parts| {
            let at = parts.position(old)?;
            Arc::make_mut(&mut parts.columns[at].field).set_name(new);
            Ok(())
        })
    }

    fn change(self, edit: impl FnOnce(&mut Parts) -> Result<()>) -> Result<Self> {
        let mut parts = self.0.parts.clone();
        edit(&mut parts)?;
        parts.resolve()
    }

    /// The user's columns.
    pub fn schema(&self) -> &SchemaRef {
        &self.0.schema
    }

    /// The names of the columns that have a text index.
    pub fn text_columns(&self) -> Vec<&str> {
        self.columns().iter().filter(|column| column.text_settings().is_some()).map(Column::name).collect()
    }

    /// The names of the columns that have a vector index.
    pub fn vector_columns(&self) -> Vec<&str> {
        self.columns().iter().filter(|column| column.vector_settings().is_some()).map(Column::name).collect()
    }

    /// The user's columns, in the order of [`Self::schema`].
    pub(crate) fn columns(&self) -> &[Column] {
        &self.0.parts.columns
    }

    /// The columns of a data file: the user's, then the row id.
    pub(crate) fn stored_columns(&self) -> impl Iterator<Item = &Column> + Clone {
        self.columns().iter().chain([self.row_id_column()])
    }

    /// A user column or the row id, by name. The error lists the columns that exist.
    pub(crate) fn column(&self, name: &str) -> Result<&Column> {
        self.stored_columns().find(|column| column.name() == name).ok_or_else(|| self.0.parts.unknown(name))
    }

    /// A user column or the row id; `None` once it has been dropped.
    pub(crate) fn column_by_id(&self, id: FieldId) -> Option<&Column> {
        match self.columns().binary_search_by_key(&id, |column| column.id) {
            Ok(at) => Some(&self.columns()[at]),
            Err(_) => (id == FieldId::ROW_ID).then(|| self.row_id_column()),
        }
    }

    pub(crate) fn primary_key(&self) -> &[FieldId] {
        &self.0.parts.primary_key
    }

    pub(crate) fn primary_key_columns(&self) -> Vec<&Column> {
        self.primary_key().iter().filter_map(|&id| self.column_by_id(id)).collect()
    }

    /// The column that compaction arranges rows by.
    pub(crate) fn cluster_by(&self) -> Option<&Column> {
        self.column_by_id(self.0.parts.cluster_by?)
    }

    /// `_id`, or `__id` if the user has an `_id`; marked as ours in its metadata.
    pub(crate) fn row_id_column(&self) -> &Column {
        &self.0.row_id
    }

    /// `score`, or `_score` if the user has a `score`; a nullable Float32 marked as ours in its metadata.
    #[cfg(any(test, feature = "sql"))]
    pub(crate) fn score_field(&self) -> FieldRef {
        self.0.score.clone()
    }

    /// Like [`Self::score_field`], for a score with another name, such as `text_score`.
    #[cfg(any(test, feature = "sql"))]
    pub(crate) fn named_score_field(&self, name: &str) -> FieldRef {
        self.0.parts.added_field(name, DataType::Float32, true)
    }
}

impl Parts {
    fn position(&self, name: &str) -> Result<usize> {
        self.columns.iter().position(|column| column.name() == name).ok_or_else(|| self.unknown(name))
    }

    fn unknown(&self, name: &str) -> Error {
        let holds_it = |column: &&Column| {
            column.field.data_type().is_nested()
                && name.strip_prefix(column.name()).is_some_and(|rest| rest.starts_with('.'))
        };
        if let Some(parent) = self.columns.iter().find(holds_it) {
            return Error::invalid(format!(
                "'{name}' is nested in column '{}', and only top-level columns can be indexed, searched or used as \
                 keys; load it as a column of its own",
                parent.name()
            ));
        }
        let names: Vec<_> = self.columns.iter().map(Column::name).collect();
        Error::invalid(format!("there is no column '{name}'; the table has: {}", names.join(", ")))
    }

    /// A field of ours, with as many underscores in front as it takes to differ from the user's.
    fn added_field(&self, name: &str, data_type: DataType, nullable: bool) -> FieldRef {
        let mut name = name.to_owned();
        while self.columns.iter().any(|column| column.name() == name) {
            name.insert(0, '_');
        }
        let mut field = Field::new(&name, data_type, nullable);
        field.metadata_mut().insert(ADDED_AS.to_owned(), name);
        Arc::new(field)
    }

    fn resolve(self) -> Result<Definition> {
        if self.columns.is_empty() {
            return Err(Error::invalid("a table needs at least one column"));
        }
        let mut names = HashSet::new();
        for column in &self.columns {
            if !names.insert(column.name()) {
                return Err(Error::invalid(format!("there are two columns named '{}'", column.name())));
            }
            self.check_uses(column)?;
        }
        Ok(self.resolve_unchecked())
    }

    /// Checks that a column's type suits its index and the keys that it is in.
    fn check_uses(&self, column: &Column) -> Result<()> {
        let data_type = column.field.data_type();
        let refuse = |need: &str| Err(Error::invalid(format!("column '{}' is {data_type}, but {need}", column.name())));
        match &column.index {
            Some(IndexSettings::Text(_)) if !TextColumn::accepts(data_type) => {
                return refuse("a text index needs strings or lists of strings");
            }
            Some(IndexSettings::Text(settings)) => Analyzer::new(settings).map(|_| ())?,
            Some(IndexSettings::Vector(_)) if !is_vector_type(data_type) => {
                return refuse("a vector index needs a list of 1 to 16,384 floats");
            }
            _ => {}
        }
        if self.primary_key.contains(&column.id) && !is_scalar(data_type) {
            return refuse("a primary key needs numbers, strings, bytes, booleans, dates or times");
        }
        if self.cluster_by == Some(column.id) && !is_scalar(data_type) && !is_vector_type(data_type) {
            return refuse("cluster_by needs a scalar or a vector");
        }
        Ok(())
    }

    fn resolve_unchecked(self) -> Definition {
        let fields: Vec<_> = self.columns.iter().map(|column| column.field.clone()).collect();
        let row_id = self.added_field("_id", DataType::Int64, false);
        Definition(Arc::new(Resolved {
            schema: Arc::new(Schema::new(fields)),
            row_id: Column { id: FieldId::ROW_ID, field: row_id, index: None },
            score: self.added_field("score", DataType::Float32, true),
            parts: self,
        }))
    }
}
