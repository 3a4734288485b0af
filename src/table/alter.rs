//! Changing a table's columns and indexes.

use arrow::datatypes::Field;
use futures::FutureExt;

use super::Table;
use super::commit::Transaction;
use super::compact::Rewrite;
use super::edit::Edit;
use crate::format::Definition;
use crate::manifest::Operation;
use crate::text::TextSettings;
use crate::vector::VectorSettings;
use crate::{Error, Result};

type Redefine<'a> = &'a (dyn Fn(Definition) -> Result<Definition> + Sync);

impl Table {
    /// Adds a nullable column, which is NULL in the rows that are there. Rewrites nothing.
    pub async fn add_column(&self, field: Field) -> Result<()> {
        self.alter(Operation::Alter, &|definition| definition.with_column(&field)).await
    }

    /// Drops a column and its index. Its values stay in each file until that is rewritten, but never come back.
    pub async fn drop_column(&self, name: &str) -> Result<()> {
        self.alter(Operation::Alter, &|definition| definition.without_column(name)).await
    }

    /// Renames a column. Rewrites nothing, so other Parquet readers see the old name in old files.
    pub async fn rename_column(&self, old: &str, new: &str) -> Result<()> {
        self.alter(Operation::Alter, &|definition| definition.with_renamed_column(old, new)).await
    }

    /// Gives a column a text index, rewriting every file that holds it.
    pub async fn create_text_index(&self, column: &str, settings: TextSettings) -> Result<()> {
        self.alter(Operation::CreateIndex, &|old| unindexed(old, column)?.with_text(column, settings.clone())).await
    }

    /// Gives a column a vector index, rewriting every file that holds it.
    pub async fn create_vector_index(&self, column: &str, settings: VectorSettings) -> Result<()> {
        self.alter(Operation::CreateIndex, &|old| unindexed(old, column)?.with_vector(column, settings.clone())).await
    }

    async fn alter(&self, operation: Operation, redefine: Redefine<'_>) -> Result<()> {
        let mut transaction = Transaction::begin(self).await?;
        loop {
            let read = transaction.base();
            let run = alter_once(&mut transaction, operation, redefine).boxed().await;
            if transaction.settle(run.map(|done| done.then_some(())), &read).await?.is_some() {
                return Ok(());
            }
        }
    }
}

fn unindexed(definition: Definition, column: &str) -> Result<Definition> {
    match definition.column(column)?.index {
        Some(_) => Err(Error::invalid(format_args!("column '{column}' has an index already"))),
        None => Ok(definition),
    }
}

/// False if another writer has changed the definition meanwhile.
async fn alter_once(transaction: &mut Transaction, operation: Operation, redefine: Redefine<'_>) -> Result<bool> {
    let read = transaction.base();
    let (definition, mut rewrites) = (redefine(read.definition().clone())?, Vec::new());
    loop {
        let base = transaction.base();
        if base.definition() != read.definition() {
            return Ok(false);
        }
        // After the first pass, these are just the files that other writers have added.
        let done: foldhash::HashSet<_> = rewrites.iter().flat_map(Rewrite::inputs).collect();
        for (file, position) in base.manifest().files.iter().zip(0..) {
            if file.meta.lacks_index(&definition) && !done.contains(&file.id) {
                rewrites.push(Rewrite::new(&base, &definition, &[position], false).await?);
            }
        }
        let mut edit = Edit::of_rewrites(&base, operation, &definition, &rewrites).await?;
        edit.marks.changed = base.version() + 1;
        if transaction.commit(edit).await? {
            return Ok(true);
        }
        transaction.lost().await?;
    }
}
