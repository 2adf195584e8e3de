"""Makes the functions that numba's own decorators create get their code from warmjit's cache.

- `hooks` replaces each method through which Python asks numba for code. `scope` says for which
  functions the hooks act.
- `serving` looks the code up, and adds it to the dispatcher or ufunc. It knows the cache only as
  the `interface.CodeCache` that `warmjit._api.adoption` supplies.
- `results` presents an entry as one of numba's compile results. If more than the code is asked of
  one, `replaying` has numba compile the function after all.
- `fallback` leaves to numba what the cache cannot supply, and `disk_cache` keeps numba's own cache
  working for that. `linking` gives such a function the records of its callees.
- `history` and `registries` keep a hit from behaving differently than numba's compile would.
"""
