"""Tells which path a call took, and what it left behind."""

import gc
import sys
import tracemalloc

from warmjit._base.native import extension


def repeat(function, call):
    """The result of `call`, which must be the same when the extension, if any, repeats it."""
    results, slow = [call(), call()], []
    name = "_start" if hasattr(type(function), "_start") else "_call"
    method = getattr(function, name)
    setattr(function, name, lambda *args, **kwargs: slow.append(1) or method(*args, **kwargs))
    try:
        results.append(call())
    finally:
        delattr(function, name)
    assert bool(slow) != bool(extension)
    assert len(set(map(repr, results))) == 1, results
    return results[0]


def assert_no_leak(step, *watched, count=200):
    """Fail if `step` changes the reference counts of `watched`, or keeps allocating memory.

    tracemalloc sees the whole process, and does not see an older block being freed. So when one of
    Python's own tables is rebuilt, all of it counts as growth: ctypes' table of array types does
    that, at a moment and with a size that depend on the earlier tests. A leak differs in that it
    grows in every round.
    """

    def measure():
        for _ in range(count):
            step()
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        gc.collect()
        # Without the GIL, a class has a huge count that leaves out each thread's own references.
        counts = [min(sys.getrefcount(each), 2**60 - 2**30) for each in watched]
        return tracemalloc.get_traced_memory()[0], counts

    step()
    tracemalloc.start()
    try:
        (before, old_counts), growths = measure(), []
        for _ in range(5):
            after, counts = measure()
            assert counts == old_counts, (counts, old_counts)
            if after - before < 16 * count:  # No object is smaller.
                return
            growths.append(after - before)
            before = after
    finally:
        tracemalloc.stop()
    raise AssertionError(f"every round of {count} steps left bytes behind: {growths}")
