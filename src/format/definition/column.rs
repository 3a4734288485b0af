//! One column of a table, and the mark on those that the table adds.

use arrow::datatypes::{DataType, Field, FieldRef};
use serde::{Deserialize, Serialize};

use crate::text::TextSettings;
use crate::vector::VectorSettings;

/// The field metadata key that marks the columns that a table adds to the user's. Its value is the
/// name that the column was given, so `score AS relevance` is the user's to store.
pub(in crate::format) const ADDED_AS: &str = "superfile.added_as";

/// Names a column for life: renaming keeps it, and dropping retires it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct FieldId(pub(crate) u32);

impl FieldId {
    /// Our `_id` column, an Int64.
    pub(crate) const ROW_ID: Self = Self(0);

    /// Ascends over the columns of a table or a file, where the row id comes last.
    #[inline]
    pub(in crate::format) fn rank(self) -> u32 {
        self.0.wrapping_sub(1)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum IndexSettings {
    Text(TextSettings),
    Vector(VectorSettings),
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Column {
    pub(crate) id: FieldId,
    pub(crate) field: FieldRef,
    pub(crate) index: Option<IndexSettings>,
}

impl Column {
    pub(crate) fn name(&self) -> &str {
        self.field.name()
    }

    pub(crate) fn text_settings(&self) -> Option<&TextSettings> {
        match &self.index {
            Some(IndexSettings::Text(settings)) => Some(settings),
            _ => None,
        }
    }

    pub(crate) fn vector_settings(&self) -> Option<&VectorSettings> {
        match &self.index {
            Some(IndexSettings::Vector(settings)) => Some(settings),
            _ => None,
        }
    }
}

/// Whether a table added this field to the user's: it is a `score` or a row id.
pub(crate) fn is_added_field(field: &Field) -> bool {
    field.metadata().get(ADDED_AS) == Some(field.name())
}

/// Whether this field is some table's row id.
pub(crate) fn is_row_id_field(field: &Field) -> bool {
    is_added_field(field) && *field.data_type() == DataType::Int64
}
