#!/usr/bin/env bash
# Starts a scheduler and two executors on loopback, loads a table through them, and compares a set of
# queries with a single process. Exits non-zero on any difference.
#
# SUPERFILE_BIN names a folder that holds superfile and superfile-cluster; without it they are built.
# SUPERFILE_TABLE names where to make the table, such as s3://bucket/new; without it, a temporary folder.
set -euo pipefail

bin=${SUPERFILE_BIN:-}
if [ -z "$bin" ]; then
    bin=$(cd "$(dirname "$0")/.." && cargo build --bins && cd "${CARGO_TARGET_DIR:-target}/debug" && pwd)
fi

work=$(mktemp -d)
pids=()
stop() {
    for ((i = ${#pids[@]} - 1; i >= 0; i--)); do
        kill "${pids[i]}" 2>/dev/null || true
        wait "${pids[i]}" 2>/dev/null || true
    done
    rm -rf "$work"
}
trap stop EXIT

# Starts one process, and sets $address once it is ready.
start() {
    local out=$work/${#pids[@]}.out
    : >"$out"
    RUST_LOG=${RUST_LOG:-error} "$bin/superfile-cluster" "$@" >>"$out" &
    pids+=($!)
    until grep ' ready at ' "$out"; do
        kill -0 $!
        sleep 0.1
    done
    address=$(sed 's/.* ready at //' "$out")
}

start scheduler --port 0
scheduler=$address
start executor --scheduler "$scheduler" --cores 1 --work-dir "$work"
start executor --scheduler "$scheduler" --cores 1 --work-dir "$work"

quoted() { printf "'%s'" "${1//\'/\'\'}"; }
source=$(quoted "$work/source.parquet")
table=$(quoted "${SUPERFILE_TABLE:-$work/docs}")
alone() { "$bin/superfile" --quiet --format csv --rc /dev/null "$@"; }
# A load is cut into pieces only if it is large. The second setting makes this small one count as that.
on_cluster() {
    alone --cluster "$scheduler" \
        -c "SET datafusion.execution.target_partitions = 4" "SET datafusion.optimizer.repartition_file_min_size = 1" "$@"
}

alone -c "SET datafusion.execution.target_partitions = 1" "COPY (
    SELECT value AS id, 'host' || (value % 5) AS host,
           concat('service', value % 23, repeat(' disk', value % 4), ' job', value / 700,
                  CASE WHEN value % 3 = 0 THEN ' is full' ELSE ' is running' END) AS body,
           CAST([sin(value), cos(value * 0.37), value % 3] AS FLOAT[3]) AS embedding
    FROM range(20000)) TO $source OPTIONS ('format.max_row_group_size' '1000')" >/dev/null
on_cluster -c "COPY (SELECT * FROM $source) TO $table STORED AS SUPERFILE
    OPTIONS ('superfile.text' 'body', 'superfile.vector' 'embedding', 'superfile.primary_key' 'id')" >/dev/null
open="CREATE EXTERNAL TABLE docs STORED AS SUPERFILE LOCATION $table; SET superfile.recall = 1"

failed=0
# Runs a query on the cluster, and the same one or a second in a single process.
compare() {
    on_cluster -c "$open" "$1" >"$work/cluster.csv"
    alone -c "$open" "${2:-$1}" >"$work/alone.csv"
    on_cluster -c "$open" "EXPLAIN FORMAT indent $1" >"$work/plan.csv"
    if grep -q on=cluster "$work/plan.csv" && [ -s "$work/alone.csv" ] && diff "$work/alone.csv" "$work/cluster.csv"; then
        echo "same       $1"
    else
        echo "DIFFERENT  $1"
        failed=1
    fi
}

compare "SELECT id, host, body FROM docs ORDER BY _id" "SELECT id, host, body FROM $source ORDER BY id"
on_cluster -c "$open" "DELETE FROM docs WHERE id % 7 = 0" >/dev/null
text="bm25_match(body, 'disk full service3')"
near="knn(embedding, [0.5, 0.1, 1])"
compare "SELECT id, score FROM docs WHERE $text ORDER BY score LIMIT 10"
compare "SELECT id, body, score FROM docs WHERE $text AND host = 'host2' ORDER BY score LIMIT 10 OFFSET 40"
compare "SELECT id, score FROM docs WHERE $near ORDER BY score LIMIT 10"
compare "SELECT id, score FROM docs WHERE $text OR $near ORDER BY score LIMIT 10"
compare "SELECT count(*) FROM docs WHERE $text"
compare "SELECT host, count(*), min(score) FROM docs WHERE $text GROUP BY host ORDER BY host"
compare "SELECT id, rack, score FROM docs JOIN (VALUES ('host1', 'A')) r(host, rack) USING (host) WHERE $text ORDER BY score LIMIT 10"
compare "SELECT host, count(*), sum(id) FROM docs WHERE body LIKE '%full' GROUP BY host ORDER BY host"
exit $failed
