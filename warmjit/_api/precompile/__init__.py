"""Builds entries ahead of their use, here or on an executor's workers."""
