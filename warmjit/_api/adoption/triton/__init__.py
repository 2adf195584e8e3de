"""Keeps what Triton compiles in our stores, through Triton's setting for a cache manager.

`manager` has the class that Triton calls. It finds and stores `entries`, and since Triton wants
paths, writes their contents to private `files`. `inductor` has what `torch.compile` needs besides.
No module here imports Triton, so that a freezer does not take it for a dependency.
"""
