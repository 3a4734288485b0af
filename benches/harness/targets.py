"""The project's speed targets, and how each is read from a suite's results."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from statistics import fmean, geometric_mean

from . import RECALL, US
from .results import Record, Suite, mean_us, time_ratio

Outcome = tuple[str, bool]
"""What was measured, and whether it meets the target."""

GRAPHS, TABLES = ["faiss-hnsw", "infino-hnsw"], ["infino", "lance"]
MEMORY_MB = 2000
DEFAULT = f"recall={RECALL}"


@dataclass(frozen=True)
class Target:
    job: str
    goal: str
    measure: Callable[[Suite], Outcome]


def times(ratio: float) -> str:
    return f"{ratio:,.0f}x" if ratio >= 100 else f"{ratio:.1f}x" if ratio >= 10 else f"{ratio:.2f}x"


def at_least(ratio: float, least: float, note: str = "") -> Outcome:
    return times(ratio) + (f" ({note})" if note else ""), ratio >= least


def at_most(ratio: float, most: float, note: str = "") -> Outcome:
    return at_least(ratio, 0, note)[0], ratio <= most


def over_shapes(suite: Suite, job: str, least: float, figure: str = "best_us", our_job: str | None = None) -> Outcome:
    leads = [suite.lead(job, shape, figure, our_job)[0] for shape in suite.cases(our_job or job)]
    return at_least(geometric_mean(leads), least)


def worst_shape(suite: Suite) -> Outcome:
    (lead, peer), shape = min((suite.lead("top10", shape), shape) for shape in suite.cases("top10"))
    return at_least(lead, 1, f"{shape}, {peer}")


def slowdown(suite: Suite, job: str, base: str, most: float) -> Outcome:
    ratios = [time_ratio(suite.one(US, job, case), suite.one(US, base, case)) for case in suite.cases(job)]
    return at_most(geometric_mean(ratios), most, f"worst {times(max(ratios))}")


def against(suite: Suite, peer: str, job: str, case: str, least: float) -> Outcome:
    return at_least(time_ratio(suite.one(peer, job, case), suite.one(US, job, case)), least)


def against_tantivy(suite: Suite) -> Outcome:
    ratios = [time_ratio(suite.one("tantivy", "top10", s), suite.one(US, "top10", s)) for s in suite.cases("top10")]
    return at_least(geometric_mean(ratios), 1)


def reused(loads: dict[str, Record]) -> str:
    """Load times from another run were not taken under the same conditions."""
    peers = [peer for peer, load in loads.items() if load["earlier_run"]]
    return f"; {' and '.join(peers)} loaded in an earlier run" if peers else ""


def text_load(suite: Suite) -> Outcome:
    ours, loads = suite.one(US, "load")["seconds"], {peer: suite.one(peer, "load") for peer in suite.peers("load")}
    seconds, peer = min((load["seconds"], peer) for peer, load in loads.items())
    unmerged = min(load.get("unmerged_seconds") or load["seconds"] for load in loads.values())
    return at_least(seconds / ours, 2, f"{peer}; {times(unmerged / ours)} if peers skip merging{reused(loads)}")


def memory(suite: Suite, job: str) -> Outcome:
    peak = suite.one(US, job)["peak_mb"]
    return f"{peak:,.0f} MB", peak < MEMORY_MB


def size(suite: Suite) -> Outcome:
    return at_most(suite.one(US, "load")["disk_mb"] / suite.one("tantivy", "load")["disk_mb"], 1.1)


def vector_lead(suite: Suite, peers: list[str], least: float, job: str = "search", case: str | None = None) -> Outcome:
    """Ours at the default setting, which must reach the recall."""
    ours, their_job = suite.one(US, job, case or DEFAULT), "filter" if case else "search"
    leads = [(suite.lead_at_recall(ours, peer, their_job, case), peer) for peer in suite.peers(their_job, peers)]
    (lead, recall), peer = min(leads)
    text, met = at_least(lead, least, f"ours at {ours['recall']:.3f}, {peer} at {recall:.3f}")
    return text, met and ours["recall"] >= RECALL


def vector_load(suite: Suite) -> Outcome:
    ours, faiss = suite.one(US, "load")["seconds"], suite.one("faiss", "load")
    note = f"{times(faiss['seconds'] / ours)} from file to file{reused({'faiss': faiss})}"
    return at_least(faiss["in_memory_seconds"] / ours, 2, note)


def graph_build(suite: Suite) -> Outcome:
    loads = {peer: suite.one(peer, "load") for peer in suite.peers("load", GRAPHS)}
    fastest, peer = min((load.get("in_memory_seconds") or load["seconds"], peer) for peer, load in loads.items())
    return at_least(fastest / suite.one(US, "resident_build")["seconds"], 1, peer + reused(loads))


def vector_index_size(suite: Suite) -> Outcome:
    load = suite.one(US, "load")
    share = load["index_mb"] * 1e6 / (4 * load["rows"] * load["dimensions"])
    return f"{share:.1%}", share <= 0.3


def sql_overhead(suite: Suite, case: str, most_us: float) -> Outcome:
    api, sql = suite.one(US, "search", DEFAULT), suite.one(US, "sql", case)
    extra = mean_us(api) * (time_ratio(sql, api) - 1)
    return f"{extra:,.0f} µs", extra <= most_us


def python_overhead(suite: Suite, job: str, api_job: str) -> Outcome:
    pairs = {shape: (suite.one("python", job, shape), suite.one(US, api_job, shape)) for shape in suite.cases(api_job)}
    extras = {shape: mean_us(api) * (time_ratio(python, api) - 1) for shape, (python, api) in pairs.items()}
    worst = max(extras, key=lambda shape: extras[shape])
    return f"{fmean(extras.values()):.1f} µs (worst {extras[worst]:.1f}, {worst})", extras[worst] <= 15


def python_lead(suite: Suite, job: str) -> Outcome:
    leads = [time_ratio(suite.one("infino", job, shape), suite.one("python", job, shape)) for shape in suite.cases(job)]
    return at_least(geometric_mean(leads), 2, f"worst {times(min(leads))}")


def fusion_cost(suite: Suite) -> Outcome:
    sides = [
        time_ratio(suite.one(US, "hybrid", f"{s} side"), suite.one(US, "hybrid", "fused")) for s in ("text", "vector")
    ]
    return at_most(1 / sum(sides), 1.2)


def history(suite: Suite, job: str) -> Outcome:
    return at_most(time_ratio(suite.one(US, job, "many"), suite.one(US, job, "few")), 2)


def optimize(suite: Suite) -> Outcome:
    return at_least(suite.one(US, "load")["seconds"] / suite.one(US, "optimize")["seconds"], 1)


def traffic(suite: Suite, kind: str, case: str, met: Callable[[Record], bool]) -> Outcome:
    record = suite.one(US, f"remote {kind}", case)
    return f"rounds: {record['rounds']}, requests: {record['requests']}, {record['mb']:.2f} MB", met(record)


def cold_lead(suite: Suite, kind: str, least: float) -> Outcome:
    job = f"remote {kind}"
    seconds, peer = min((suite.one(peer, job, "cold")["seconds"], peer) for peer in suite.peers(job))
    return at_least(seconds / suite.one(US, job, "cold")["seconds"], least, peer)


def many_files(suite: Suite, kind: str) -> Outcome:
    few, many = (suite.one(US, f"remote {kind} {files}", "cold")["requests"] for files in ("few", "many"))
    return at_most(many / few, 2, f"{many} and {few} requests")


def small_cache(suite: Suite) -> Outcome:
    run = suite.one(US, "small_cache")
    text = f"{run['wrong']} wrong, {run['used_mb']:.1f} of {run['budget_mb']:.1f} MB"
    return text, run["wrong"] == 0 and run["used_mb"] <= run["budget_mb"]


def best_peer(name: str, job: str, figure: str = "best_us") -> Target:
    return Target(name, "2x the best peer", partial(over_shapes, job=job, least=2, figure=figure))


def remote(kind: str, most_mb: int, lead: int) -> list[Target]:
    def check(case: str, met: Callable[[Record], bool]) -> Callable[[Suite], Outcome]:
        return partial(traffic, kind=kind, case=case, met=met)

    cold = check("cold", lambda run: run["rounds"] <= 6 and run["mb"] <= most_mb)
    return [
        Target(f"{kind}, new process", f"at most 6 rounds and {most_mb} MB", cold),
        Target(f"{kind}, new process", f"{lead}x the best peer", partial(cold_lead, kind=kind, least=lead)),
        Target(f"{kind}, table open", "at most 3 rounds", check("new query", lambda run: run["rounds"] <= 3)),
        Target(f"{kind}, repeated", "only the freshness check", check("repeated", lambda run: run["rounds"] <= 1)),
    ]


LOAD_MEMORY = Target("memory while loading", "under 2 GB", partial(memory, job="load"))

# By the first word of a suite's name.
TARGETS: dict[str, list[Target]] = {
    "text": [
        best_peer("top 10", "top10"),
        Target("top 10, worst shape", "no slower than the best peer", worst_shape),
        Target("top 10", "no slower than Tantivy", against_tantivy),
        best_peer("top 100", "top100"),
        best_peer("top 1,000", "top1000"),
        best_peer("count", "count"),
        best_peer("top 10 with title and body, rows not seen before", "rows", "first_us"),
        best_peer("queries a second from 8 clients", "clients"),
        Target(
            "top 10 on 30 appended files", "within 2x of one load", lambda s: slowdown(s, "top10 appended", "top10", 2)
        ),
        Target("load and index", "2x the best peer", text_load),
        LOAD_MEMORY,
        Target("size on disk", "at most 1.1x Tantivy", size),
    ],
    "sql": [
        Target("top 10 with rows, `SuperfileContext`", "4x Infino's SQL", lambda s: over_shapes(s, "sql_rows", 4)),
        Target("the same with a 10% filter", "4x Infino's SQL", lambda s: over_shapes(s, "sql_filtered", 4)),
        Target(
            "stock `ctx.sql`", "faster than Infino's", lambda s: over_shapes(s, "sql_rows", 1, our_job="stock_rows")
        ),
        Target(
            "stock `ctx.sql` with a 10% filter",
            "faster than Infino's",
            lambda s: over_shapes(s, "sql_filtered", 1, our_job="stock_filtered"),
        ),
    ],
    "python": [
        # Python checks for new commits at each call. The Rust API may do so too, or keep one snapshot.
        *(
            Target(name, f"at most 15 µs over {api}", partial(python_overhead, job=job, api_job=api_job + label))
            for api, label in (("the Rust API", " fresh"), ("a kept snapshot", ""))
            for name, job, api_job in (("top 10", "scores", "top10"), ("top 10 with rows", "rows", "rows"))
        ),
        Target("top 10 with `_id`", "2x Infino's Python", lambda s: python_lead(s, "top10")),
        Target("top 10 with rows", "2x Infino's Python", lambda s: python_lead(s, "rows")),
    ],
    "take": [
        Target("ten random rows by `_id`", "4x Lance", lambda s: against(s, "lance", "take", "10 rows", 4)),
        Target("a sample of 1,000", "no slower than Lance", lambda s: against(s, "lance", "take", "1,000 rows", 1)),
        Target("one 1 MB value", "no slower than Lance", lambda s: against(s, "lance", "take", "1 MB value", 1)),
    ],
    "scan": [
        Target("scans and aggregates", "within 1.1x of Parquet", lambda s: slowdown(s, "scan", "scan_parquet", 1.1))
    ],
    "vector": [
        Target("top 10", "2x FAISS IVF FastScan", lambda s: vector_lead(s, ["faiss"], 2)),
        Target("top 10", "8x Infino", lambda s: vector_lead(s, ["infino"], 8)),
        Target("top 10", "8x Lance", lambda s: vector_lead(s, ["lance"], 8)),
        Target("resident graph", "2x the faster HNSW", lambda s: vector_lead(s, GRAPHS, 2, "resident")),
        Target("building the graph", "faster than either HNSW", graph_build),
        Target("10% filter", "8x Infino and Lance", lambda s: vector_lead(s, TABLES, 8, "filter", "10%")),
        Target("0.1% filter", "8x Infino and Lance", lambda s: vector_lead(s, TABLES, 8, "filter", "0.1%")),
        Target("SQL, bound vector", "at most 100 µs over the API", lambda s: sql_overhead(s, "bound", 100)),
        Target("SQL, literal vector", "at most 300 µs over the API", lambda s: sql_overhead(s, "literal", 300)),
        Target("load and index", "2x FAISS IVF's build in memory", vector_load),
        LOAD_MEMORY,
        Target("index size", "at most 30% of the vectors", vector_index_size),
    ],
    "hybrid": [
        Target("top 10", "at most 1.2x its two searches", fusion_cost),
        Target("top 10", "2x Infino", lambda s: against(s, "infino", "hybrid", "with ids", 2)),
        Target("top 10", "2x Lance", lambda s: against(s, "lance", "hybrid", "with ids", 2)),
    ],
    "changes": [
        *(
            Target(f"one-row {job}", goal, partial(against, peer=peer, job=job, case="", least=least))
            for job in ("append", "delete", "upsert")
            for peer, least, goal in (("infino", 2, "2x Infino"), ("lance", 1, "no slower than Lance"))
        ),
        Target("opening after 10,000 commits", "within 2x of after 10", partial(history, job="open")),
        Target("committing after 10,000 commits", "within 2x of after 10", partial(history, job="commit")),
        Target("top 10 with 10% deleted", "within 1.5x", lambda s: slowdown(s, "top10 after deletes", "top10", 1.5)),
        Target("OPTIMIZE", "faster than loading", optimize),
        Target("memory in OPTIMIZE", "under 2 GB", partial(memory, job="optimize")),
    ],
    "s3": [
        *remote("text", most_mb=2, lead=3),
        *remote("vector", most_mb=16, lead=10),
        Target("1,000 files, a rare term", "requests within 2x of 10 files", partial(many_files, kind="text")),
        Target("1,000 files, a narrow range", "requests within 2x of 10 files", partial(many_files, kind="sql")),
        Target("a table ten times the cache", "right answers, within the budget", small_cache),
    ],
}
