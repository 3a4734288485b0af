//! A definition as manifests and footers hold it.

use arrow::ipc::convert::try_schema_from_ipc_buffer;
use base64::prelude::{BASE64_STANDARD, Engine};
use parquet::arrow::encode_arrow_schema;
use serde::{Deserialize, Serialize};

use super::{Column, Definition, FieldId, IndexSettings, Parts};

#[derive(Serialize, Deserialize)]
pub(super) struct StoredDefinition {
    /// The user's columns as an Arrow IPC schema message, in base64.
    schema: String,
    /// For each field of the schema.
    columns: Vec<StoredColumn>,
    primary_key: Vec<FieldId>,
    cluster_by: Option<FieldId>,
    next_id: u32,
}

#[derive(Serialize, Deserialize)]
struct StoredColumn {
    id: FieldId,
    index: Option<IndexSettings>,
}

impl From<Definition> for StoredDefinition {
    fn from(definition: Definition) -> Self {
        let Parts { columns, primary_key, cluster_by, next_id } = definition.0.parts.clone();
        let columns = columns.into_iter().map(|Column { id, index, .. }| StoredColumn { id, index }).collect();
        Self { schema: encode_arrow_schema(definition.schema()), columns, primary_key, cluster_by, next_id }
    }
}

impl TryFrom<StoredDefinition> for Definition {
    type Error = String;

    fn try_from(stored: StoredDefinition) -> Result<Self, String> {
        let StoredDefinition { schema, columns, primary_key, cluster_by, next_id } = stored;
        let message = BASE64_STANDARD.decode(schema).map_err(|error| error.to_string())?;
        // Arrow checks the message's structure, but panics on a type that it does not know.
        let schema = std::panic::catch_unwind(|| try_schema_from_ipc_buffer(&message));
        let schema = schema.map_err(|_| "a column has an unknown type")?.map_err(|error| error.to_string())?;
        let is_column = |id: &FieldId| columns.iter().any(|column| column.id == *id);
        if schema.fields().len() != columns.len() || !primary_key.iter().chain(&cluster_by).all(is_column) {
            return Err("the columns do not match the schema".to_owned());
        }
        let columns = (columns.into_iter().zip(schema.fields()))
            .map(|(StoredColumn { id, index }, field)| Column { id, field: field.clone(), index })
            .collect();
        Ok(Parts { columns, primary_key, cluster_by, next_id }.resolve_unchecked())
    }
}
