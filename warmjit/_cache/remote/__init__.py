"""The remote: a cache that machines share, in an object store, over HTTP or in a folder."""

#: The most names that a listing returns.
MAX_NAMES = 64
