"""Checks kernel IR, and rewrites it with what the launch guarantees. Knows no back end."""
