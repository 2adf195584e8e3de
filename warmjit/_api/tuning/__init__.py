"""Chooses the values of the parameters in `tune`, by timing each candidate.

- `tuner` answers a call from its memo, or by a `query` of the cache. A warm process stops there.
- `sites` and `gpu_site` say what the tuner must know about a call. `launching` leads a launch.
- `measuring` leads a tuning. It has `workers` compile the candidates, runs them on a *bench*, which
  is `cpu_bench` or `gpu_bench`, checks their results by `comparing`, and finds the fastest by
  `ranking`.
- `results` has what users see.
"""
