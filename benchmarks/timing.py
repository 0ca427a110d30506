"""Times several functions in one interleaved run."""

import time

IDLE = 0.12  # seconds. A library's worker threads spin for a while, and would slow the next one.


def compare(functions, rounds=5, seconds=0.12, idle=IDLE):
    """Each function's seconds per call in its best round, which other load has disturbed least."""
    times = {name: [] for name in functions}
    for _ in range(rounds):
        for name, function in functions.items():
            time.sleep(idle)
            _repeat(function, seconds / 3)  # wakes the threads and warms the caches
            times[name].append(_repeat(function, seconds))
    return {name: min(each) for name, each in times.items()}


def _repeat(function, seconds):
    calls, start = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - start) < seconds:
        for _ in range(burst := calls // 4 + 1):  # so that reading the clock costs next to nothing
            function()
        calls += burst
    return elapsed / calls


def once(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size or unit == "µs":
            return f"{seconds / size:.3g} {unit}"


def ratio(theirs, ours):
    return f"{theirs / ours:.2f}" if theirs < 10 * ours else f"{theirs / ours:.1f}"


def print_table(title, header, rows):
    print(f"\n### {title}\n\n| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)
