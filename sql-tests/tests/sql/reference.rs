//! Runs the examples of the SQL reference, in order, in one session.
//!
//! Each `sql` block must succeed. A `text` block right after it holds the column names and rows of its
//! last statement or, after `error:`, a part of the message that the statement must fail with.

use superfile_sql_tests::{Front, Session, cells};

const REFERENCE: &str = include_str!("../../../docs/sql.md");

fn words(line: &str) -> String {
    line.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn examples_give_what_they_show() {
    let parts: Vec<_> = REFERENCE.split("```").collect();
    let mut shown = 0;
    for front in Front::BOTH {
        let session = Session::new(front);
        for at in (1..parts.len()).step_by(2) {
            let Some(block) = parts[at].strip_prefix("sql\n") else { continue };
            let block = block.replace("'data/", "'${DIR}/");
            let mut statements: Vec<_> = block.split(";\n").filter(|sql| !sql.trim().is_empty()).collect();
            let follows = parts.get(at + 2).filter(|_| parts[at + 1].trim().is_empty());
            let expected = follows.and_then(|block| block.strip_prefix("text\n"));
            let last = statements.pop_if(|_| expected.is_some());
            for sql in statements {
                session.rows(sql).await;
            }
            let (Some(sql), Some(expected)) = (last, expected) else { continue };
            shown += 1;
            let result = session.batches(sql).await;
            if let Some(message) = expected.strip_prefix("error:") {
                let error = result.expect_err(sql).to_string();
                assert!(error.contains(&words(message)), "{sql}: {error}");
                continue;
            }
            let batches = result.unwrap_or_else(|error| panic!("{sql}: {error}"));
            let names = batches[0].schema_ref().fields().iter().map(|field| field.name().clone()).collect();
            let rows: Vec<_> =
                [names].into_iter().chain(cells(&batches).unwrap()).map(|row| words(&row.join(" "))).collect();
            assert_eq!(rows, expected.lines().map(words).collect::<Vec<_>>(), "{sql}");
        }
    }
    assert!(shown >= 20, "only {shown} results were checked");
}
