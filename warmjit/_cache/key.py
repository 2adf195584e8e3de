"""Keys are content, in named parts."""

import functools
from collections.abc import Mapping
from hashlib import sha256

import xxhash

#: This many digits of a lookup follow from the function's name, and from its name and the call.
#: So a listing finds the entries that a miss can be compared with.
NAME_DIGITS, CALL_DIGITS = 8, 12
_Pairs = tuple[tuple[str, str], ...]


class Key:
    """Names a small set of entries, told apart by their toolchain and conditions."""

    def __init__(self, parts: Mapping[str, str], call: str) -> None:
        """`call` repeats those of the parts that are its types and constants."""
        self.texts = parts
        self.lookup = _mark(parts["name"]) + _mark(call)[:4] + digest(parts)[CALL_DIGITS:]

    @property
    def parts(self) -> Mapping[str, str]:
        """A short digest of each part. The values themselves may be large or secret."""
        return {label: digest({label: text})[:16] for label, text in self.texts.items()}


def _mark(text: str) -> str:
    return xxhash.xxh32_hexdigest(text.encode(errors="surrogatepass"))


def entry_key(lookup: str, toolchain: Mapping[str, str], conditions: Mapping[str, str]) -> str:
    return digest({"lookup": lookup, **_parts(tuple(toolchain.items()), tuple(conditions.items()))})


@functools.lru_cache(maxsize=4)
def _parts(toolchain: _Pairs, conditions: _Pairs) -> Mapping[str, str]:
    """Nearly every lookup of a process has the same."""
    return {"toolchain": digest(dict(toolchain)), "conditions": digest(dict(conditions))}


def digest(parts: Mapping[str, str]) -> str:
    """SHA-256 over length-framed labels and texts, so that no two mappings run together."""
    framed = [f"{len(label)}:{label}{len(parts[label])}:{parts[label]}" for label in sorted(parts)]
    return str(sha256("".join(framed).encode(errors="surrogatepass")).hexdigest())
