"""Our own Python package, on a table that the Rust side has loaded."""

import superfile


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
