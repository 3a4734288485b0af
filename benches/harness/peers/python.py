"""Our own Python package, on a table that the Rust side has loaded."""

from typing import Any

import superfile

from ..measure import latency


class Peer:
    def __init__(self, location: str) -> None:
        self.docs = superfile.open(location)

    def top(self, query: str, k: int, columns: list[str]) -> int:
        """With no columns, each row has its `_id` and score, as Infino's does."""
        return len(self.docs.search({"body": query}, mode="query", columns=[*(columns or ["_id"]), "score"], limit=k))

    def scores(self, query: str, k: int) -> int:
        """What the Rust API's `top_k` finds, which reads no column."""
        return len(self.docs.search({"body": query}, mode="query", columns=["score"], limit=k))

    def count(self, query: str) -> int:
        return self.docs.count({"body": query}, mode="query")

    def features(self, setup: str, features: dict[str, list[dict[str, Any]]], pass_seconds: float) -> None:
        """Through the table's methods where they can do the work, and otherwise through SQL."""
        session = superfile.connect()
        session.register("docs", self.docs)
        session.sql(setup)

        def run(call: dict[str, Any]) -> object:
            if "search" in call:
                return self.docs.search(**call["search"])
            if "count" in call:
                return self.docs.count(**call["count"])
            if "row" in call:
                return self.docs.append([call["row"]]), self.docs.delete(f"id = {call['row']['id']}")
            return [session.sql(statement) for statement in call["sql"]]

        for name, calls in features.items():
            latency(pass_seconds, calls, run).emit("python", name)
