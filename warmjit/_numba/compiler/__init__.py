"""Turns a request into object code, by running numba on the specialized source.

Start at `compiler`. A compile takes these steps:

1. `reuse` chooses a `session`, which keeps our compiles apart from the process's other numba code.
2. `units` builds a `clones.Clone`, a private numba dispatcher, for the function and each callee.
3. `building` has numba compile the function. Meanwhile the hooks that `install` lists record
   numba's typing `queries`, and change the code that it generates. `records` supplies the callees
   that need no compile. `libraries` and `wrappers` put off the work that only the root needs.
4. `packaging` turns numba's result into the artifacts of an entry. `debugging` serves debuggers
   and coverage tools.

Importing these modules patches nothing in numba. `errors`, `functions`, `hiding`, `identities` and
`signatures` serve `warmjit._numba.public` too, so they use only numba's public API. The others may
be imported only once `warmjit._numba.support` has found no fault.
"""

from warmjit._base.imports import import_whole

# The modules here import parts of numba. That is safe only once all of numba has been imported.
import_whole("numba")
