"""Seeded text queries of nine shapes, in `+must "a phrase" should` syntax."""

import random
import re
from collections import Counter

QUERIES_PER_SHAPE = 200

# The share of rows that hold a query's rarest word.
RARE, MIDDLING, COMMON, ANYTHING = (0, 0.0005), (0.0005, 0.01), (0.01, 2), (0, 2)

# Each shape: how many words, how rare, and how they are written.
SHAPES = {
    "term_rare": (range(1, 2), RARE, "{}", ""),
    "term_common": (range(1, 2), COMMON, "{}", ""),
    "or_short": (range(2, 5), MIDDLING, "{}", " "),
    "or_common": (range(2, 5), COMMON, "{}", " "),
    "or_long": (range(8, 16), ANYTHING, "{}", " "),
    "and": (range(2, 5), MIDDLING, "+{}", " +"),
    "and_common": (range(2, 5), COMMON, "+{}", " +"),
    "phrase": (range(2, 4), MIDDLING, '"{}"', " "),
    "phrase_common": (range(2, 4), COMMON, '"{}"', " "),
}


def rows_with_each_word(bodies: list[str], letters: str) -> Counter[str]:
    return Counter(word for body in bodies for word in set(re.findall(f"[{letters}]+", body.lower())))


def text_queries(bodies: list[str], letters: str, seed: int) -> dict[str, list[str]]:
    """Runs of plain words cut from passages, so that every query has at least one match."""
    rng = random.Random(seed)
    rows_with = rows_with_each_word(bodies, letters)
    sample = rng.sample(bodies, min(len(bodies), 50_000))
    runs: list[list[str]] = [
        run.split() for body in sample for run in re.findall(f"(?<= )(?:[{letters}]{{2,}} )+", body)
    ]

    def draw(lengths: range, rarest: tuple[float, float]) -> list[str]:
        while True:
            run, length = rng.choice(runs), rng.choice(lengths)
            start = rng.randint(0, max(len(run) - length, 0))
            words = run[start : start + length]
            if len(set(words)) == length and rarest[0] <= min(rows_with[w] for w in words) / len(bodies) < rarest[1]:
                return words

    return {
        shape: [form.format(joint.join(draw(lengths, rarest))) for _ in range(QUERIES_PER_SHAPE)]
        for shape, (lengths, rarest, form, joint) in SHAPES.items()
    }
