"""numba.cuda's names for the host, written in terms of the rest of `gpu`.

`gpu` exports them, and imports each module here only when one of its names is first used.
"""

_NAMES: dict[str, str] = {}
#: The module of each name.
HOMES = {name: f"{__name__}.{module}" for module, names in _NAMES.items() for name in names.split()}
