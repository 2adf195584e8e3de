"""The digests that name entries. Each is computed from content alone, given as labelled parts."""

import functools
from collections.abc import Mapping
from hashlib import sha256
from typing import TypeAlias

import xxhash

#: A lookup is the digest, in 64 hex digits, of all that is known about an entry before its compile.
LookupDigest: TypeAlias = str
#: A key is the digest, in 64 hex digits, of one entry's lookup, toolchain and conditions.
KeyDigest: TypeAlias = str

#: A lookup's first digits depend only on the function's name, so listing that prefix finds the
#: function's other entries, with which a miss can be compared.
NAME_DIGITS = 8
#: This longer prefix depends only on the function's name and on the call's types and constants.
CALL_DIGITS = 12
_Pairs = tuple[tuple[str, str], ...]


class Key:
    """All that is known before a compile, as labelled parts, and the lookup that they hash to.

    The entries that share a lookup differ only in their toolchain and conditions.
    """

    def __init__(self, parts: Mapping[str, str], call: str) -> None:
        """Compute the lookup. `call` repeats the parts that describe types and constants."""
        self.texts = parts
        prefix = _short_hash(parts["name"]) + _short_hash(call)[: CALL_DIGITS - NAME_DIGITS]
        self.lookup: LookupDigest = prefix + digest(parts)[CALL_DIGITS:]

    @property
    def parts(self) -> Mapping[str, str]:
        """A short digest of each part, to store in place of text that may be large or secret."""
        return {label: digest({label: text})[:16] for label, text in self.texts.items()}


def entry_key(
    lookup: LookupDigest, toolchain: Mapping[str, str], conditions: Mapping[str, str]
) -> KeyDigest:
    """Return the key of the entry that has this lookup, toolchain and conditions."""
    digests = _digests_of(tuple(toolchain.items()), tuple(conditions.items()))
    return digest({"lookup": lookup, **digests})


def digest(parts: Mapping[str, str]) -> str:
    """Return the SHA-256 of labelled texts, in hex.

    Each label and text is preceded by its length, so different mappings never hash the same bytes.
    """
    framed = [f"{len(label)}:{label}{len(parts[label])}:{parts[label]}" for label in sorted(parts)]
    return sha256("".join(framed).encode(errors="surrogatepass")).hexdigest()


def _short_hash(text: str) -> str:
    return xxhash.xxh32_hexdigest(text.encode(errors="surrogatepass"))


# Nearly all lookups of a process have the same toolchain and conditions.
@functools.lru_cache(maxsize=4)
def _digests_of(toolchain: _Pairs, conditions: _Pairs) -> Mapping[str, str]:
    return {"toolchain": digest(dict(toolchain)), "conditions": digest(dict(conditions))}
