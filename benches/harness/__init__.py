"""The benchmark's driver: it makes the workload, runs each engine as a process, and reports."""

import os
from pathlib import Path

BENCHES = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("SUPERFILE_BENCH_CACHE", "~/.cache/superfile")).expanduser().resolve()

US = "superfile"
"""Our name among the engines."""

FILTERS = {"10%": 100, "0.1%": 1}
"""Each filter keeps the rows whose `bucket`, uniform from 0 to 999, is below this."""

RECALL = 0.99
"""Vector searches are compared at this recall."""
