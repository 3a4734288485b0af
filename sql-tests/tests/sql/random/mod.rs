//! Random tables, layouts and statements: the indexed answer against a plain evaluation.
//!
//! A condition's rows and scores are first checked against the model, to within rounding. They then go
//! into a table in memory, and each statement must give exactly what DataFusion makes of that table.

mod model;

use std::collections::HashMap;

use datafusion::arrow::array::{AsArray, RecordBatch};
use datafusion::arrow::datatypes::{Float32Type, Int64Type};
use datafusion::arrow::util::display::array_value_to_string;
use fastrand::Rng;
use model::{Condition, Model, Row};
use superfile_sql_tests::{Front, Session};

/// `$where` is the search, `$other` another condition, `$k` and `$skip` are numbers, and `$ceiling` is a
/// score. `$tie` is where the plain side says how ties break; the indexed side says nothing.
const STATEMENTS: &[&str] = &[
    "SELECT id, title, score FROM docs WHERE $where ORDER BY score $tie LIMIT $k",
    "SELECT id, body, score FROM docs WHERE $where ORDER BY score $tie LIMIT $k OFFSET $skip",
    "SELECT id, score FROM docs WHERE $where ORDER BY score $tie",
    "SELECT id, upper(body), -score AS s FROM docs WHERE $where ORDER BY s DESC $tie LIMIT $k OFFSET $skip",
    "SELECT id, body, score FROM docs WHERE $where ORDER BY score NULLS FIRST $tie LIMIT $k",
    "SELECT id, body, score FROM docs WHERE $where ORDER BY -score $tie LIMIT $k",
    "SELECT id, body, score FROM docs WHERE $where ORDER BY score, n DESC $tie LIMIT $k OFFSET $skip",
    "SELECT id, title, score FROM docs WHERE $where ORDER BY n $tie LIMIT $k OFFSET $skip",
    "SELECT id, body, score FROM docs WHERE $where AND score < $ceiling ORDER BY score $tie LIMIT $k",
    "SELECT id, body, score FROM docs WHERE $where AND score >= $ceiling ORDER BY score $tie LIMIT $k",
    "SELECT count(*) FROM docs WHERE $where",
    "SELECT count(*) FROM docs WHERE $where AND score <= $ceiling",
    "SELECT team, count(*), min(score) FROM docs WHERE $where GROUP BY team ORDER BY team",
    "SELECT id, body, label, score FROM docs JOIN teams USING (team) WHERE $where ORDER BY score $tie $label LIMIT $k",
    "SELECT id, label, score FROM teams JOIN docs USING (team) WHERE $where AND label > 'b'
     ORDER BY score $tie $label LIMIT $k OFFSET $skip",
    "SELECT id, title, label, score FROM docs LEFT JOIN teams USING (team) WHERE $where
     ORDER BY score $tie $label LIMIT $k",
    "SELECT id, title, label, score FROM teams LEFT JOIN docs ON docs.team = teams.team AND $where
     ORDER BY score, label, id LIMIT $k",
    "SELECT id, label, score FROM docs JOIN teams ON docs.team = teams.team AND n > teams.team WHERE $where
     ORDER BY score $tie $label LIMIT $k",
    "SELECT id, a.label, b.label, score FROM docs JOIN teams a USING (team) JOIN teams b ON b.team = n WHERE $where
     ORDER BY score, id, a.label, b.label LIMIT $k",
    "SELECT id, body, score FROM docs WHERE $where AND team IN (SELECT team FROM teams) ORDER BY score $tie LIMIT $k",
    "SELECT id, body, score FROM docs WHERE $where AND id IN (SELECT team * 3 FROM teams) ORDER BY score $tie LIMIT $k",
    "SELECT id, score FROM docs WHERE $where AND NOT EXISTS (SELECT 1 FROM teams WHERE teams.team = docs.team)
     ORDER BY score $tie LIMIT $k",
    "SELECT id, score FROM docs WHERE $where AND n > (SELECT min(team) + 2 FROM teams) ORDER BY score $tie LIMIT $k",
    "SELECT id, score FROM (SELECT * FROM docs WHERE $where) WHERE $other ORDER BY score $tie LIMIT $k",
    "SELECT count(*) FROM (SELECT * FROM docs WHERE $where) WHERE $other",
    "WITH best AS (SELECT * FROM docs WHERE $where ORDER BY score $tie LIMIT $k)
     SELECT id, body, label, score FROM teams JOIN best USING (team) ORDER BY id, label",
    "SELECT id, body, score FROM (SELECT * FROM docs WHERE $where ORDER BY score, n $tie LIMIT $k) WHERE $other
     ORDER BY score DESC, id LIMIT 3",
    "SELECT id, score FROM (SELECT * FROM docs WHERE $where UNION ALL SELECT * FROM docs WHERE $where)
     ORDER BY score, id LIMIT $k",
    "SELECT id, body, score, rank() OVER (PARTITION BY team ORDER BY score) FROM docs WHERE $where
     ORDER BY score $tie LIMIT $k",
    "SELECT id, title, -score AS s FROM docs WHERE $where UNION ALL SELECT team, label, 1::FLOAT FROM teams
     ORDER BY s DESC, id, title LIMIT $k OFFSET $skip",
    "SELECT a.id, docs.id, docs.body, docs.score FROM (SELECT id, n FROM docs WHERE $other) a
     JOIN (SELECT * FROM docs WHERE $where) docs ON a.n = docs.id ORDER BY docs.score, docs.id, a.id LIMIT $k",
    "SELECT label FROM teams WHERE team IN (SELECT team FROM docs WHERE $where) ORDER BY label",
    "SELECT label FROM teams WHERE EXISTS (SELECT 1 FROM docs WHERE $where AND docs.team = teams.team) ORDER BY label",
    "SELECT (SELECT title FROM docs WHERE $where ORDER BY score $tie LIMIT 1), (SELECT count(*) FROM docs WHERE $where)",
    "SELECT id, title FROM docs WHERE $other ORDER BY id",
];

type Scores = HashMap<i64, Option<f32>>;

struct Trial {
    seed: u64,
    rng: Rng,
    indexed: Session,
    plain: Session,
    /// Its rows are in the order that the table keeps them, which breaks ties.
    model: Model,
    fusion_depth: usize,
}

/// Every digit of every value.
fn exact_rows(batches: &[RecordBatch]) -> Vec<Vec<String>> {
    let rows = batches.iter().flat_map(|batch| (0..batch.num_rows()).map(move |row| (batch, row)));
    rows.map(|(batch, row)| batch.columns().iter().map(|it| array_value_to_string(it, row).unwrap()).collect())
        .collect()
}

impl Trial {
    async fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let (indexed, plain) = (Session::new(Front::Context), Session::new(Front::Stock));
        let metric = ["cosine", "l2", "dot"][rng.usize(..3)];
        let create = format!(
            "CREATE EXTERNAL TABLE docs (id BIGINT PRIMARY KEY, title TEXT, body TEXT, n INT, team BIGINT, v FLOAT[3])
             STORED AS SUPERFILE LOCATION '${{DIR}}/docs'
             OPTIONS ('superfile.text' 'title, body(positions={})', 'superfile.vector' 'v(metric={metric})')",
            rng.bool()
        );
        indexed.rows(&create).await;
        let mut rows: Vec<_> = (0..rng.i64(8..90)).map(|id| Row::random(&mut rng, id)).collect();
        rng.shuffle(&mut rows);
        for file in rows.chunks(rng.usize(rows.len() / 4..=rows.len())) {
            let values: Vec<_> = file.iter().map(|row| format!("({}, {})", row.scalars(), row.vector())).collect();
            indexed.rows(&format!("INSERT INTO docs VALUES {}", values.join(", "))).await;
        }
        if rng.bool() {
            let step = rng.i64(2..6);
            indexed.rows(&format!("DELETE FROM docs WHERE id % {step} = 1")).await;
            rows.retain(|row| row.id % step != 1);
        }
        if rng.u8(..4) == 0 {
            indexed.rows("OPTIMIZE TABLE docs").await;
        }
        indexed.rows("SET datafusion.execution.target_partitions = 1").await;
        let order = indexed.rows("SELECT id FROM docs").await;
        assert_eq!(order.len(), rows.len(), "seed {seed}");
        rows.sort_by_key(|row| order.iter().position(|id| *id == row.id.to_string()));

        let teams = ["a", "b", "c", "d", "e"].map(|label| format!("({}, '{label}')", rng.i64(0..7))).join(", ");
        for session in [&indexed, &plain] {
            session.rows(&format!("CREATE TABLE teams (team BIGINT, label TEXT) AS VALUES {teams}, (NULL, 'f')")).await;
        }
        let mut pick = |values: &[usize]| values[rng.usize(..values.len())];
        let (fusion_depth, joins_are_shared_out) = (pick(&[2, 10, 100]), pick(&[0, 0, 1]));
        for (setting, value) in [
            ("superfile.recall", 1),
            ("superfile.fusion_depth", fusion_depth),
            ("datafusion.execution.target_partitions", pick(&[1, 2, 3])),
            ("datafusion.execution.batch_size", pick(&[4, 8192, 8192])),
            ("datafusion.optimizer.hash_join_inlist_pushdown_max_distinct_values", pick(&[0, 150])),
            ("datafusion.optimizer.hash_join_single_partition_threshold", (1 - joins_are_shared_out) << 20),
            ("datafusion.optimizer.hash_join_single_partition_threshold_rows", (1 - joins_are_shared_out) << 20),
        ] {
            indexed.rows(&format!("SET {setting} = {value}")).await;
        }
        Self { seed, rng, indexed, plain, model: Model { rows, metric }, fusion_depth }
    }

    /// The scores that the table gives, having checked them against `expected`.
    async fn scores(&self, condition: &Condition, expected: impl Fn(&Row) -> Option<f64>) -> Scores {
        let sql = format!("SELECT id, score FROM docs WHERE {condition}");
        let batches = self.indexed.through(Front::Stock).batches(&sql).await;
        let batches = batches.unwrap_or_else(|error| panic!("seed {}: {sql}: {error}", self.seed));
        let found: Vec<_> = (batches.iter())
            .flat_map(|batch| {
                let ids = batch.column(0).as_primitive::<Int64Type>().values();
                ids.iter().copied().zip(batch.column(1).as_primitive::<Float32Type>())
            })
            .collect();
        let scores: Scores = found.iter().copied().collect();
        assert_eq!(found.len(), self.selected(condition).count(), "seed {}: {sql}", self.seed);
        for row in self.selected(condition) {
            let (found, expected) = (scores.get(&row.id).copied(), expected(row));
            let is_close = match (found, expected) {
                (Some(Some(found)), Some(expected)) => {
                    (f64::from(found) - expected).abs() < 1e-5 * expected.abs().max(0.1)
                }
                (found, expected) => found == Some(None) && expected.is_none(),
            };
            assert!(is_close, "seed {}: {sql}: {row:?} scores {found:?}, not {expected:?}", self.seed);
        }
        scores
    }

    fn selected(&self, condition: &Condition) -> impl Iterator<Item = &Row> {
        self.model.rows.iter().filter(move |row| condition.truth(row, &self.model) == Some(true))
    }

    async fn checked_scores(&self, condition: &Condition) -> Scores {
        let (sides, model) = (condition.sides(true), &self.model);
        let has_knn = sides.iter().any(|side| !side.0.is_text());
        match &sides[..] {
            [(knn, _)] if has_knn => return self.scores(condition, |row| knn.side_score(row, model)).await,
            _ if has_knn => {}
            _ => {
                let sum = |row: &Row| sides.iter().filter_map(|it| Some(it.0.side_score(row, model)? * it.1)).sum();
                return self.scores(condition, |row| Some(sum(row))).await;
            }
        }
        // Ranks come from the table's own scores for each side, so that rounding cannot swap two rows.
        let mut shares: HashMap<i64, (f64, f64)> = HashMap::new();
        for (side, boost) in &sides {
            let scores = self.scores(side, |row| side.side_score(row, model)).await;
            let ranked = self.selected(condition).filter_map(|row| Some((row.id, (*scores.get(&row.id)?)?)));
            let mut ranked: Vec<_> = ranked.collect();
            ranked.sort_by(|a, b| a.1.total_cmp(&b.1));
            for (rank, (id, _)) in (1..).zip(ranked) {
                let (share, (sum, best)) = (boost / (60 + rank) as f64, shares.entry(id).or_default());
                *sum += if rank <= self.fusion_depth { share } else { 0.0 };
                *best = best.max(share);
            }
        }
        self.scores(condition, |row| Some(shares.get(&row.id).map_or(0.0, |(sum, best)| -sum.max(*best)))).await
    }

    async fn check_statements(&mut self, count: usize) {
        let condition = loop {
            let condition = Condition::random(&mut self.rng, 3, true);
            if !condition.sides(true).is_empty() || condition.sides(false).iter().any(|side| side.0.is_text()) {
                break condition;
            }
        };
        let scores = self.checked_scores(&condition).await;
        let values = self.model.rows.iter().enumerate().map(|(place, row)| {
            let score = scores.get(&row.id).copied().flatten().map_or("NULL".to_owned(), |it| format!("'{it:e}'"));
            format!("({}, {score}, {}, {place})", row.scalars(), scores.contains_key(&row.id))
        });
        let create = format!(
            "CREATE OR REPLACE TABLE docs (id BIGINT, title TEXT, body TEXT, n INT, team BIGINT, score FLOAT,
             hit BOOLEAN, place INT) AS VALUES {}",
            values.collect::<Vec<_>>().join(", ")
        );
        self.plain.rows(&create).await;

        let mut ceilings: Vec<f32> = scores.values().flatten().copied().chain([0.0]).collect();
        ceilings.sort_by(f32::total_cmp);
        for _ in 0..count {
            let rng = &mut self.rng;
            let sql = STATEMENTS[rng.usize(..STATEMENTS.len())]
                .replace("$other", &Condition::random(rng, 2, false).to_string())
                .replace("$k", &[1, 2, 5, 12, 200][rng.usize(..5)].to_string())
                .replace("$skip", &rng.usize(..7).to_string())
                .replace("$ceiling", &format!("{:e}", f64::from(ceilings[rng.usize(..ceilings.len())])));
            let plain = sql.replace("$where", "hit").replace("$tie", ", place").replace("$label", ", label");
            let sql = sql.replace("$where", &condition.to_string()).replace("$tie", "").replace("$label", "");
            let expected = exact_rows(&self.plain.batches(&plain).await.expect(&plain));
            let front = Front::BOTH[rng.usize(..2)];
            let found = self.indexed.through(front).batches(&sql).await;
            let found = found.unwrap_or_else(|error| panic!("seed {}, {front:?}: {sql}: {error}", self.seed));
            assert_eq!(exact_rows(&found), expected, "seed {}, {front:?}: {sql}", self.seed);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn indexed_answers_equal_plain_ones() {
    for seed in crate::seeds(4) {
        let mut trial = Trial::new(seed).await;
        for _ in 0..4 {
            trial.check_statements(8).await;
        }
    }
}
