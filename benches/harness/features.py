"""One of each kind of work, spelled for every interface.

A call has `sql`, a list of statements. If the Rust and Python APIs can do the same work, it also has `search` (the
arguments of Python's `search`), `count` (those of `count`), or `row` (to append, and then delete by its id).
"""

from typing import Any

Call = dict[str, Any]

TOP_10 = "ORDER BY score LIMIT 10"
TEAMS = "CREATE TABLE teams (bucket INT, team TEXT) AS VALUES " + ", ".join(
    f"({team * 10}, 'team {team}')" for team in range(100)
)


def top(
    text: str | None,
    mode: str = "any",
    vector: list[float] | None = None,
    where: str | None = None,
    columns: list[str] | None = None,
) -> Call:
    sides = [f"bm25_match(body, '{text}', '{mode}')"] * bool(text) + [f"knn(embedding, {vector})"] * bool(vector)
    condition = " AND ".join([f"({' OR '.join(sides)})", *filter(None, [where])])
    return {
        "sql": [f"SELECT {', '.join(columns or ['*'])} FROM docs WHERE {condition} {TOP_10}"],
        "search": {"text": text, "mode": mode, "vector": vector, "where": where, "columns": columns},
    }


def reads(words: str, vector: list[float] | None) -> dict[str, Call]:
    """`words` are two or more plain ones."""
    others, last = words.rsplit(" ", 1)
    ids, any_word = ["id", "score"], f"WHERE bm25_match(body, '{words}')"
    calls = {mode: top(words, mode, columns=ids) for mode in ("any", "all", "phrase", "fuzzy")} | {
        "prefix": top(f"{others} {last[:3]}", "prefix", columns=ids),
        "query": top(f'+({others}) {last}^2 "{words}"~2 -obsolete', "query", columns=ids),
        "filtered": top(words, where="bucket < 100", columns=ids),
        "every column": top(words),
        "count": {"sql": [f"SELECT count(*) FROM docs {any_word}"], "count": {"text": words}},
        "snippets": {"sql": [f"SELECT id, snippet(body, '{words}') FROM docs {any_word} {TOP_10}"]},
        "facet": {"sql": [f"SELECT source, count(*) FROM docs WHERE bm25_match(body, '{words}', 'all') GROUP BY 1"]},
        "join": {"sql": [f"SELECT id, team, score FROM docs JOIN teams USING (bucket) {any_word} {TOP_10}"]},
    }
    if vector:
        calls["knn"] = top(None, vector=vector, columns=ids)
        calls["filtered knn"] = top(None, vector=vector, where="bucket < 100", columns=ids)
        calls["hybrid"] = top(words, vector=vector, columns=ids)
    return calls


def writes(words: str) -> dict[str, Call]:
    statements = [f"INSERT INTO docs (id, body) VALUES (-1, '{words}')", "DELETE FROM docs WHERE id = -1"]
    return {"append and delete": {"sql": statements, "row": {"id": -1, "body": words}}}


def by_feature(calls: list[dict[str, Call]]) -> dict[str, Any]:
    """The contents of a `--calls` file."""
    return {"setup": TEAMS, "features": {name: [each[name] for each in calls] for name in calls[0]}}
