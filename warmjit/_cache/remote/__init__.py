"""A store that machines share, over HTTP or in an object store."""
