"""Loads cubins, moves arrays and launches kernels. Knows no compiler."""
