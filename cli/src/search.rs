//! `superfile search`.

use std::io::{IsTerminal, Write, stdout};
use std::sync::Arc;
use std::time::Instant;

use clap::ColorChoice;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::Schema;
use datafusion::arrow::util::display::array_value_to_string;
use datafusion::common::{Result, exec_datafusion_err, exec_err};
use datafusion_cli::print_format::PrintFormat;
use datafusion_cli::print_options::MaxRows;
use datafusion_superfile::{Definition, Location, Mode, SuperfileContext, SuperfileProvider, Table};

use crate::load::is_text_file;
use crate::output::{Printer, parse_format};
use crate::terminal::inert;

/// How many columns a result's first line has unless told, and how many characters of each.
const HEADING_COLUMNS: usize = 5;
const HEADING_CHARS: usize = 60;

#[derive(Debug, clap::Args)]
pub struct Search {
    /// The table's directory or URL, or one superfile
    table: String,

    /// The words to find
    #[arg(required = true)]
    words: Vec<String>,

    /// any, all, phrase, prefix, fuzzy or query
    #[arg(long, default_value = "any")]
    mode: Mode,

    /// The columns to search [default: all that have a text index]
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    text: Vec<String>,

    /// A SQL condition that the rows must meet, as in 'year > 2020'
    #[arg(long = "where", value_name = "CONDITION")]
    condition: Option<String>,

    /// The columns to show
    #[arg(long, value_delimiter = ',')]
    columns: Vec<String>,

    /// How many rows to show
    #[arg(short = 'n', long, default_value = "10", value_name = "ROWS")]
    limit: u32,

    /// Print whole rows as table, csv, tsv, json or ndjson
    #[arg(long, value_parser = parse_format)]
    format: Option<PrintFormat>,

    /// Whether matches are shown in colour, or else between ** marks
    #[arg(long, default_value = "auto", value_name = "WHEN")]
    color: ColorChoice,
}

impl Search {
    pub async fn run(&self) -> Result<()> {
        if is_text_file(&self.table) {
            return exec_err!("only a table can be searched: make one with superfile load FILE TABLE --text COLUMN");
        }
        let table = Table::open(Location::new(&self.table)).await?;
        let definition = table.snapshot().await?.definition().clone();
        let (searched, shown) = (self.searched(&definition)?, self.shown(&definition)?);
        let context = SuperfileContext::new();
        context.session().register_table("docs", Arc::new(SuperfileProvider::new(table)))?;
        let sql = self.sql(definition.schema(), &searched, &shown);
        let answer = context.sql_with_params(&sql, vec![self.words.join(" ").into()]).await?;
        if let Some(format) = self.format {
            let printer = Printer { format, max_rows: MaxRows::Unlimited, quiet: true };
            return printer.print(answer.execute_stream().await?, &Default::default(), Instant::now()).await;
        }
        let batches = answer.collect().await?;
        let rows = batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |row| (batch, row)));
        let (mut out, style) = (stdout().lock(), self.style());
        for (rank, (batch, row)) in (1..).zip(rows.clone()) {
            writeln!(out, "{}", self.entry(rank, batch, row, &searched, &style)?)?;
        }
        if rows.count() == 0 {
            eprintln!("No row matches.");
        }
        Ok(())
    }

    fn searched<'a>(&self, definition: &'a Definition) -> Result<Vec<&'a str>> {
        let indexed = definition.text_columns();
        if indexed.is_empty() {
            return exec_err!(
                "the table has no text index. Add one with: superfile -c \"CREATE INDEX ON '{}' USING bm25 (COLUMN)\"",
                Location::new(&self.table)
            );
        }
        if self.text.is_empty() { Ok(indexed) } else { chosen(&self.text, &indexed, "text index on") }
    }

    fn shown<'a>(&self, definition: &'a Definition) -> Result<Vec<&'a str>> {
        let (text, vectors) = (definition.text_columns(), definition.vector_columns());
        let fields = definition.schema().fields().iter();
        let names = fields.clone().map(|field| field.name().as_str());
        if !self.columns.is_empty() {
            // The score is always shown.
            let is_stored = |name: &&String| *name != "score" || names.clone().any(|stored| stored == "score");
            let wanted: Vec<_> = self.columns.iter().filter(is_stored).cloned().collect();
            let row_id = Some("_id").filter(|id| names.clone().all(|stored| stored != *id));
            return chosen(&wanted, &names.chain(row_id).collect::<Vec<_>>(), "column");
        }
        if self.format.is_some() {
            return Ok(names.filter(|name| !vectors.contains(name)).collect());
        }
        let scalars = fields.filter(|field| !field.data_type().is_nested()).map(|field| field.name().as_str());
        Ok(scalars.filter(|name| !text.contains(name)).take(HEADING_COLUMNS).collect())
    }

    /// Selects the columns to show, the score, and for the list a passage of each searched column.
    fn sql(&self, schema: &Schema, searched: &[&str], shown: &[&str]) -> String {
        let quoted = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
        let mut score = "score".to_owned();
        while schema.index_of(&score).is_ok() {
            score.insert(0, '_');
        }
        let mode = self.mode;
        let mut selected: Vec<_> = shown.iter().map(|name| quoted(name)).chain([score.clone()]).collect();
        if self.format.is_none() {
            let passage = |(at, name): (usize, &&str)| {
                format!("snippet({}, $1, 160, '{mode}') AS \"superfile passage {at}\"", quoted(name))
            };
            selected.extend(searched.iter().enumerate().map(passage));
        }
        let matches: Vec<_> =
            searched.iter().map(|name| format!("bm25_match({}, $1, '{mode}')", quoted(name))).collect();
        let condition = self.condition.as_ref().map(|condition| format!(" AND ({condition}\n)")).unwrap_or_default();
        let (selected, matches, limit) = (selected.join(", "), matches.join(" OR "), self.limit);
        format!("SELECT {selected} FROM docs WHERE ({matches}){condition} ORDER BY {score} LIMIT {limit}")
    }

    fn style(&self) -> Style {
        let is_set = |variable| std::env::var_os(variable).filter(|value| !value.is_empty());
        let can_color = || {
            stdout().is_terminal() && is_set("NO_COLOR").is_none() && is_set("TERM").is_none_or(|term| term != "dumb")
        };
        if self.color == ColorChoice::Always || (self.color == ColorChoice::Auto && can_color()) {
            COLORED
        } else {
            PLAIN
        }
    }

    /// One result: a line of columns, then the passages.
    fn entry(&self, rank: usize, batch: &RecordBatch, row: usize, searched: &[&str], style: &Style) -> Result<String> {
        let score_at = batch.num_columns() - searched.len() - 1;
        let value = |at| array_value_to_string(batch.column(at), row);
        let label = |name: &str| format!("{}{}:{}", style.label[0], inert(name), style.label[1]);
        let mut entry = format!("{rank}.");
        for (at, field) in batch.schema_ref().fields().iter().enumerate().take(score_at + 1) {
            let mut text = inert(&value(at)?);
            if at == score_at {
                text = format!("{:.3}", text.parse::<f32>().unwrap_or_default());
            } else if let Some((end, _)) = text.char_indices().nth(HEADING_CHARS).filter(|_| self.columns.is_empty()) {
                text.replace_range(end.., "...");
            }
            if !text.is_empty() {
                entry += &format!("  {} {text}", label(field.name()));
            }
        }
        for (name, at) in searched.iter().zip(score_at + 1..) {
            let passage = value(at)?;
            if !passage.is_empty() {
                entry += &format!("\n    {} {}", label(name), highlighted(&passage, style));
            }
        }
        Ok(entry + "\n")
    }
}

/// What goes before and after a match, and a column's name.
struct Style {
    found: [&'static str; 2],
    label: [&'static str; 2],
}

const COLORED: Style = Style { found: ["\x1b[1;31m", "\x1b[0m"], label: ["\x1b[2m", "\x1b[0m"] };
const PLAIN: Style = Style { found: ["**", "**"], label: ["", ""] };

/// Turns the HTML of `snippet` into text. The row's own `<` is escaped there, so every tag is ours.
fn highlighted(html: &str, style: &Style) -> String {
    let marks = [("<b>", style.found[0]), ("</b>", style.found[1])];
    let entities = [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&#39;", "'"), ("&amp;", "&")];
    marks.iter().chain(&entities).fold(inert(html), |text, (from, to)| text.replace(from, to))
}

/// The columns that the user named, in their own letter case or in the only other that is there.
fn chosen<'a>(wanted: &[String], names: &[&'a str], what: &str) -> Result<Vec<&'a str>> {
    let mut chosen = Vec::new();
    for wanted in wanted.iter().map(|name| name.trim()) {
        let alike: Vec<_> = names.iter().filter(|name| name.to_lowercase() == wanted.to_lowercase()).collect();
        let found = alike.iter().find(|name| alike.len() == 1 || ***name == wanted);
        let name = **found
            .ok_or_else(|| exec_datafusion_err!("there is no {what} '{wanted}'; choose from: {}", names.join(", ")))?;
        if !chosen.contains(&name) {
            chosen.push(name);
        }
    }
    Ok(chosen)
}
