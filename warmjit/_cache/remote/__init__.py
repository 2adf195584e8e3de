"""The remote: a cache that machines share, in an object store, over HTTP or in a folder."""
