"""The profiler, which shows where compile time goes.

`runner` runs a program cold and warm, and `summary` adds up the `recording` of each run.
`terminal`, `markdown`, `page` and `json_output` present the summary, with its `findings`.
"""
