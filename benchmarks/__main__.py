"""Prints the speed tables: `python -m benchmarks`. Linux only, since it pins processes to cores."""

import os
import subprocess
import sys

cores = sorted(os.sched_getaffinity(0))
for module, count in [
    ("training", 1),
    ("training", 2),
    ("sparse", 1),
    ("sparse", 2),
    ("overheads", 2),
    ("tracing", 1),
    ("transforms", 1),
]:
    # A library sizes its thread pool when it loads, so each table gets a process of its own.
    os.sched_setaffinity(0, cores[:count])
    subprocess.run([sys.executable, "-m", f"benchmarks.{module}"], check=True)
