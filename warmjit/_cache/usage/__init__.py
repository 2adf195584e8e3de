"""Which entries each run used, and eviction of those that were used longest ago."""
