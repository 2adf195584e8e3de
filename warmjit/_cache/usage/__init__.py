"""Reads which entries each run used, and evicts those that were used longest ago."""
