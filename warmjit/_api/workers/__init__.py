"""Compiles in other processes of this machine, which do not hold the program's GIL.

- `process` starts a worker and gives it one build at a time. `child` is what runs there.
- `building` compiles the candidates of a tuning in parallel.
- `background` builds specializations while their calls run unspecialized code.

A worker gets the pickled function and sends back bytes, which this process checks against its own
key and then stores. So whatever a worker gets wrong is only wasted work.
"""
