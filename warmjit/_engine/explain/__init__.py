"""Explains a miss, by comparing the parts of its key with those of the nearest stored entry.

`parts` prepares what each entry keeps for this purpose, `candidates` finds the entries to compare
with, `differences` puts a comparison into words, and `causes` ties those steps together.
"""

#: The start of the cause for a function that cannot be cached. The uncacheable reason follows.
UNCACHED = "cannot be cached, because "
