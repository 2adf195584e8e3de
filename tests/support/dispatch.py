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
    def measure():
        for _ in range(count):
            step()
        sys._clear_type_cache()
        gc.collect()
        return tracemalloc.get_traced_memory()[0], list(map(sys.getrefcount, watched))

    step()
    tracemalloc.start()
    try:
        (before, old_counts), (after, counts) = measure(), measure()
    finally:
        tracemalloc.stop()
    assert counts == old_counts
    assert after - before < 16 * count  # No object is smaller.
