//! `features --table DIR --calls FILE`
//!
//! Each kind of work through the Rust API, a stock session and `SuperfileContext`. `harness/features.py` writes the calls.

use std::collections::BTreeMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use datafusion_superfile::{Selection, Table};
use serde::Deserialize;

use crate::measure::latency;
use crate::sql::{count_rows, count_stock_rows, open_context, open_stock_context};
use crate::{Args, Result};

#[derive(Deserialize)]
struct Calls {
    setup: String,
    features: BTreeMap<String, Vec<Call>>,
}

#[derive(Deserialize)]
struct Call {
    sql: Vec<String>,
    search: Option<Arguments>,
    count: Option<Arguments>,
    row: Option<Row>,
}

#[derive(Deserialize)]
struct Arguments {
    text: Option<String>,
    mode: Option<String>,
    vector: Option<Vec<f64>>,
    r#where: Option<String>,
    columns: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct Row {
    id: i64,
    body: String,
}

impl Arguments {
    fn selection(&self) -> Result<Selection> {
        Ok(Selection {
            text: self.text.iter().map(|text| (None, text.clone())).collect(),
            mode: self.mode.as_deref().unwrap_or("any").parse()?,
            vectors: self.vector.iter().map(|vector| (None, vector.clone())).collect(),
            filter: self.r#where.clone(),
            columns: self.columns.clone(),
            limit: Some(10),
            ..Selection::default()
        })
    }
}

impl Call {
    fn has_api(&self) -> bool {
        self.search.is_some() || self.count.is_some() || self.row.is_some()
    }

    async fn through_api(&self, table: &Table) -> Result<()> {
        if let Some(search) = &self.search {
            search.selection()?.rows(table).await?;
        }
        if let Some(count) = &self.count {
            count.selection()?.count(table).await?;
        }
        if let Some(Row { id, body }) = &self.row {
            let (ids, bodies): (ArrayRef, ArrayRef) =
                (Arc::new(Int64Array::from(vec![*id])), Arc::new(StringArray::from(vec![body.as_str()])));
            let row = RecordBatch::try_from_iter([("id", ids), ("body", bodies)])?;
            table.append(futures::stream::iter([datafusion_superfile::Result::Ok(row)])).await?;
            Selection { filter: Some(format!("id = {id}")), ..Selection::default() }.delete(table).await?;
        }
        Ok(())
    }

    async fn through_sql(&self, run: impl AsyncFn(&str) -> Result<usize>) -> Result<usize> {
        let mut rows = 0;
        for statement in &self.sql {
            rows += run(statement).await?;
        }
        Ok(rows)
    }
}

pub async fn run(args: &Args) -> Result<()> {
    let Calls { setup, features } = args.json("calls")?;
    let (table, context, stock) = (args.table().await?, open_context(args).await?, open_stock_context(args).await?);
    let ours = async |statement: &str| count_rows(&context, statement).await;
    let stock = async |statement: &str| count_stock_rows(&stock, statement).await;
    ours(&setup).await.and(stock(&setup).await)?;
    for (name, calls) in &features {
        if calls.iter().all(Call::has_api) {
            let timing = latency(args, calls, async |call| call.through_api(&table).await).await?;
            timing.emit("rust", name, serde_json::json!({}));
        }
        latency(args, calls, async |call| call.through_sql(&ours).await).await?.emit_found("context", name);
        latency(args, calls, async |call| call.through_sql(&stock).await).await?.emit_found("stock", name);
    }
    Ok(())
}
