"""Signs entries with Ed25519, and verifies their signatures. No message shows a private key.

A signed entry has a signature block: the public key, followed by the signature.
"""

from __future__ import annotations

import base64
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

from warmjit._base.errors import ConfigError, message
from warmjit._base.settings import NO_TRUSTED_KEY
from warmjit._cache import entry_file
from warmjit._cache.entry_file import (
    CHECKSUM_SIZE,
    SIGNATURE_BLOCK_SIZE,
    StoredEntry,
    UnreadableEntry,
    Verifier,
)

_KEY_SIZE = 32
#: This prefixes what is signed, so that a signature made for another purpose is never accepted.
_CONTEXT = b"warmjit entry\0"
_MAX_KEY_FILE = 65536


class Unsigned(UnreadableEntry):
    """The entry has no valid signature from a trusted key."""

    fix = "set WARMJIT_SIGNING_KEY where entries are built, or add its key to WARMJIT_TRUSTED_KEYS."


def sign(data: bytes, signing_key: str) -> bytes:
    """Return an entry's bytes with this key's signature, replacing any. Raises ConfigError."""
    key = private_key(signing_key)
    body, _ = entry_file.split_signature(data, entry_file.decode(data))
    block = key.public_key().public_bytes_raw() + key.sign(_CONTEXT + body)
    return entry_file.with_checksum(body + block)


def make_verifier(trusted_keys: Sequence[str]) -> Verifier | None:
    """Return a verifier that accepts only what one of the keys signed, or None if there are none.

    Raises ConfigError if a key cannot be read.
    """
    if tuple(trusted_keys) == NO_TRUSTED_KEY:
        what = "it is set but empty, so nothing from outside the cache folder is trusted."
        fix = "set WARMJIT_TRUSTED_KEYS to a public key, or to `none` to accept unsigned entries."
        raise ConfigError(message("trusted_keys", what, fix))
    keys = {key.public_bytes_raw(): key for key in map(_public_key, trusted_keys)}

    def verify(data: bytes) -> None:
        entry_file.verify_checksum(data)
        signed = data[:-CHECKSUM_SIZE]
        body, block = signed[:-SIGNATURE_BLOCK_SIZE], signed[-SIGNATURE_BLOCK_SIZE:]
        if block[:_KEY_SIZE] not in keys:
            raise Unsigned("no trusted key has signed it")
        _verify_signature(keys[block[:_KEY_SIZE]], body, block)

    return verify if keys else None


def signer_of(data: bytes, entry: StoredEntry) -> str | None:
    """Return the public key that an entry claims to be signed with, without verifying that."""
    _, block = entry_file.split_signature(data, entry)
    return base64.b64encode(block[:_KEY_SIZE]).decode() or None


def generate(path: str) -> str:
    """Write a new private key to a new file, and return its public key. Raises OSError."""
    key = _import_ed25519().Ed25519PrivateKey.generate()
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(base64.b64encode(key.private_bytes_raw()) + b"\n")
    return base64.b64encode(key.public_key().public_bytes_raw()).decode()


def _verify_signature(key: Any, body: bytes, block: bytes) -> None:
    from cryptography.exceptions import InvalidSignature

    try:
        key.verify(block[_KEY_SIZE:], _CONTEXT + body)
    except InvalidSignature:
        raise Unsigned("it was altered after it was signed") from None


@functools.cache
def private_key(setting: str) -> Any:
    """Return the private key that a setting holds or names the file of. Raises ConfigError."""
    key_class = _import_ed25519().Ed25519PrivateKey
    from cryptography.hazmat.primitives import serialization

    loaders = [
        lambda text: key_class.from_private_bytes(base64.b64decode(text, validate=True)),
        lambda text: serialization.load_pem_private_key(text, None),
        lambda text: serialization.load_ssh_private_key(text, None),
    ]
    if key := _load_key(setting, key_class, loaders):
        return key
    what = "it is neither an Ed25519 private key with no password, nor the path of a file with one."
    raise ConfigError(message("signing_key", what, "make one with `warmjit keygen FILE`."))


@functools.cache
def _public_key(setting: str) -> Any:
    key_class = _import_ed25519().Ed25519PublicKey
    from cryptography.hazmat.primitives import serialization

    loaders = [
        lambda text: key_class.from_public_bytes(base64.b64decode(text, validate=True)),
        serialization.load_pem_public_key,
        serialization.load_ssh_public_key,
    ]
    if key := _load_key(setting, key_class, loaders):
        return key
    shown = (
        "a private key" if "PRIVATE" in setting else repr(os.path.basename(setting)[:20] + "...")
    )
    what = f"{shown} is neither an Ed25519 public key, nor the path of a file with one."
    raise ConfigError(message("trusted_keys", what, "give the line that `warmjit keygen` printed."))


def _load_key(setting: str, key_class: type, loaders: Sequence[Callable[..., Any]]) -> Any:
    """Parse the file that a setting names, or else its text. Return None if it has no such key."""
    from cryptography.exceptions import UnsupportedAlgorithm

    try:
        with open(setting, encoding="utf-8-sig") as file:
            text = file.read(_MAX_KEY_FILE)
    except (OSError, ValueError):
        text = setting
    for loader in loaders:
        try:
            key = loader(text.strip().encode())
        except (ValueError, TypeError, UnsupportedAlgorithm):
            continue
        return key if isinstance(key, key_class) else None
    return None


def _import_ed25519() -> Any:
    try:
        from cryptography.hazmat.primitives.asymmetric import ed25519
    except ImportError:
        from warmjit._base import installing

        what = "signatures need the package cryptography, which is not installed."
        raise ConfigError(message("warmjit", what, installing.extra("signing"))) from None
    return ed25519
