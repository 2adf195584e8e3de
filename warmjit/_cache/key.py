"""Keys are content, in named parts."""

from collections.abc import Mapping
from typing import NamedTuple

from warmjit._lean import sha256


class Key(NamedTuple):
    """Names a small set of entries, told apart by their toolchain and conditions."""

    lookup: str
    #: A short digest of each part. The values themselves may be large or secret.
    parts: Mapping[str, str]


def make_key(parts: Mapping[str, str]) -> Key:
    short = {label: digest({label: text})[:16] for label, text in parts.items()}
    return Key(digest(parts), short)


def entry_key(lookup: str, toolchain: Mapping[str, str], conditions: Mapping[str, str]) -> str:
    return digest(
        {"lookup": lookup, "toolchain": digest(toolchain), "conditions": digest(conditions)}
    )


def digest(parts: Mapping[str, str]) -> str:
    """SHA-256 over length-framed labels and texts, so that no two mappings run together."""
    hasher = sha256()
    for pair in sorted(parts.items()):
        for text in pair:
            data = text.encode(errors="surrogatepass")
            hasher.update(len(data).to_bytes(8, "little"))
            hasher.update(data)
    return str(hasher.hexdigest())
