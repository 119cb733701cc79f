"""Timing a function, and printing figures as Markdown tables."""

import statistics
import time


def seconds(work, repeats=1):
    """The median time that `work()` takes."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times)


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def heading(*cells):
    print()
    row(*cells)
    row("---", *["--:"] * (len(cells) - 1))


def milliseconds(elapsed):
    return f"{1000 * elapsed:.{0 if elapsed >= 0.1 else 1}f} ms"


def compare(name, ours, baseline):
    """A row of two times, and how many times as fast the first is."""
    row(name, milliseconds(ours), milliseconds(baseline), f"{baseline / ours:.1f}×")
