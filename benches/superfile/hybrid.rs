//! `hybrid --table DIR --queries FILE`
//!
//! Hybrid top 10, beside its two searches at the fusion depth.

use datafusion_superfile::{Condition, Mode, Search};
use serde::Deserialize;

use crate::measure::latency;
use crate::text::fetch;
use crate::{Args, Result};

const FUSION_DEPTH: usize = 100;

#[derive(Deserialize)]
struct Question {
    text: String,
    vector: Vec<f32>,
}

impl Question {
    fn words(&self) -> Search {
        Search::text("body", &self.text, Mode::Any)
    }

    fn meaning(&self) -> Search {
        Search::knn("embedding", &self.vector)
    }

    fn both(&self) -> Search {
        let vector = Some(self.vector.iter().copied().map(f64::from).collect());
        self.words().or(Condition::Knn { column: "embedding".to_owned(), vector, boost: 1.0 })
    }
}

pub async fn run(args: &Args) -> Result<()> {
    let snapshot = args.table().await?.snapshot().await?;
    let questions: Vec<Question> = args.json("queries")?;
    let time = async |case, search: fn(&Question) -> Search, k| -> Result<()> {
        let timing = latency(args, &questions, async |question| Ok(snapshot.top_k(&search(question), k).await?.len()));
        timing.await?.emit_found("hybrid", case);
        Ok(())
    };
    time("text side", Question::words, FUSION_DEPTH).await?;
    time("vector side", Question::meaning, FUSION_DEPTH).await?;
    time("fused", Question::both, 10).await?;
    let with_ids =
        async |question: &Question| fetch(&snapshot, &snapshot.top_k(&question.both(), 10).await?, &["id"]).await;
    latency(args, &questions, with_ids).await?.emit_found("hybrid", "with ids");
    Ok(())
}
