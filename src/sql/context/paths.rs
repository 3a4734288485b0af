//! Paths and URLs as tables.

use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::{DataType, Schema, SchemaRef};
use datafusion::catalog::TableProvider;
use datafusion::common::{Result, plan_err};
use datafusion::datasource::file_format::FileFormat;
use datafusion::datasource::file_format::parquet::ParquetFormat;
use datafusion::datasource::listing::{ListingTable, ListingTableConfig, ListingTableConfigExt, ListingTableUrl};
use datafusion::execution::SessionState;
use datafusion::execution::runtime_env::RuntimeEnv;
use futures::TryStreamExt;
use url::Url;

use crate::format::is_row_id_field;
use crate::sql::SuperfileProvider;
use crate::sql::write::{Options, location_for};
use crate::{Error, Table};

const CSV_ADVICE: &str = "a path is read as CSV with commas and one header line. Declare any other kind with \
                          CREATE EXTERNAL TABLE ... STORED AS CSV ... OPTIONS ('format.delimiter' ';')";

/// A superfile table or a lone superfile, or else files in a format that the session knows by their extension.
pub(super) async fn open_path(path: &str, state: &SessionState) -> Result<Option<Arc<dyn TableProvider>>> {
    let extension = path.rsplit_once('.').map_or("", |(_, extension)| extension);
    let other_format = extension != "parquet" && state.get_file_format_factory(extension).is_some();
    #[cfg(feature = "import")]
    let other_format = other_format || crate::Import::names_text_files(path);
    if !path.contains('*') && (!other_format || Path::new(path).is_dir()) {
        match Table::open(location_for(path, &Options::default(), state.runtime_env())).await {
            Ok(table) => return Ok(Some(Arc::new(SuperfileProvider::new(table)))),
            Err(Error::NoTable { .. } | Error::NotSuperfile { .. }) => {}
            Err(error) => return Err(error.into()),
        }
    }
    #[cfg(feature = "import")]
    if let Some(table) = super::text_files::open(path, state.runtime_env()).await? {
        return Ok(Some(table));
    }
    register_store(path, &Options::default(), state.runtime_env())?;
    let Ok(url) = ListingTableUrl::parse(path) else { return Ok(None) };
    let Ok(files) = ListingTableConfig::new(url.clone()).infer_options(state).await else { return Ok(None) };
    let advice = if extension == "csv" { format!(" ({CSV_ADVICE})") } else { String::new() };
    let files = files.infer_partitions_from_path(state).await?.infer_schema(state).await;
    let mut files = files.map_err(|error| error.context(format!("cannot read '{path}'{advice}")))?;
    let schema = files.file_schema.take().unwrap_or_else(|| Arc::new(Schema::empty()));
    match &schema.fields()[..] {
        [] => return plan_err!("cannot read '{path}': it does not exist, or has no columns"),
        [only] if extension == "csv" && only.name().contains([';', '\t']) => {
            return plan_err!("the header of '{path}' is not separated by commas: {CSV_ADVICE}");
        }
        _ => {}
    }
    let schema = if extension == "parquet" { with_row_id_mark(schema, &url, state).await? } else { schema };
    let table = ListingTable::try_new(files.with_schema(schema))?;
    Ok(Some(Arc::new(table.with_cache(state.runtime_env().cache_manager.get_file_statistic_cache()))))
}

/// DataFusion drops field metadata when it infers a schema. If these are superfiles, this puts back
/// the mark that keeps their `_id` from being loaded into another table.
async fn with_row_id_mark(schema: SchemaRef, url: &ListingTableUrl, state: &SessionState) -> Result<SchemaRef> {
    let mut fields = schema.fields().to_vec();
    let Some(last) =
        fields.last_mut().filter(|last| last.name().ends_with("_id") && *last.data_type() == DataType::Int64)
    else {
        return Ok(schema);
    };
    let store = state.runtime_env().object_store(url)?;
    let first = url.list_all_files(state, store.as_ref(), "parquet").await?.try_next().await?;
    let stored = ParquetFormat::new().with_skip_metadata(false).infer_schema(state, &store, first.as_slice()).await?;
    if let Some(marked) = stored.field_with_name(last.name()).ok().filter(|field| is_row_id_field(field)) {
        Arc::make_mut(last).set_metadata(marked.metadata().clone());
    }
    Ok(Arc::new(Schema::new(fields)))
}

/// Lets DataFusion reach plain files in an object store, with the same settings as a table there would have.
pub(in crate::sql) fn register_store(location: &str, options: &Options, runtime: &RuntimeEnv) -> Result<()> {
    if let Ok(url) = Url::parse(location)
        && url.has_host()
        && (options.configures_storage() || runtime.object_store_registry.get_store(&url).is_err())
    {
        runtime.register_object_store(&url, location_for(location, options, runtime).object_store()?);
    }
    Ok(())
}
