"""Ed25519 signatures on entries. No message holds a private key."""

from __future__ import annotations

import base64
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any

from warmjit._base.errors import ConfigError, message
from warmjit._base.settings import NO_TRUSTED_KEY
from warmjit._cache import entry_file
from warmjit._cache.entry_file import CHECKSUM_SIZE, SEAL_SIZE, UnreadableEntry

_KEY_SIZE = 32
#: So that a signature which the key made for another purpose never passes for an entry's.
_CONTEXT = b"warmjit entry\0"
_MAX_KEY_FILE = 65536


class Unsigned(UnreadableEntry):
    fix = "set WARMJIT_SIGNING_KEY where entries are built, or add its key to WARMJIT_TRUSTED_KEYS."


def sign(data: bytes, signing_key: str) -> bytes:
    """The entry, with this key's seal in place of any other. Raises ConfigError."""
    key = private_key(signing_key)
    body = entry_file.split_seal(data, entry_file.decode(data))[0]
    seal = key.public_key().public_bytes_raw() + key.sign(_CONTEXT + body)
    return entry_file.with_checksum(body + seal)


def checker(trusted_keys: Sequence[str]) -> Callable[[bytes], None] | None:
    """What raises UnreadableEntry unless one of the keys signed an entry. Raises ConfigError."""
    if tuple(trusted_keys) == NO_TRUSTED_KEY:
        what = "it is set but empty, so nothing from outside the cache folder is trusted."
        fix = "set WARMJIT_TRUSTED_KEYS to a public key, or to `none` to accept unsigned entries."
        raise ConfigError(message("trusted_keys", what, fix))
    keys = {key.public_bytes_raw(): key for key in map(_public_key, trusted_keys)}

    def check(data: bytes) -> None:
        entry_file.check_sum(data)
        signed = data[:-CHECKSUM_SIZE]
        body, seal = signed[:-SEAL_SIZE], signed[-SEAL_SIZE:]
        if seal[:_KEY_SIZE] not in keys:
            raise Unsigned("no trusted key has signed it")
        _verify(keys[seal[:_KEY_SIZE]], body, seal)

    return check if keys else None


def signer_of(data: bytes, record: entry_file.StoredEntry) -> str | None:
    """The public key that the entry names, unchecked."""
    return base64.b64encode(entry_file.split_seal(data, record)[1][:_KEY_SIZE]).decode() or None


def generate(path: str) -> str:
    """Write a new private key to a new file, and give its public key. Raises OSError."""
    key = _library().Ed25519PrivateKey.generate()
    with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(base64.b64encode(key.private_bytes_raw()) + b"\n")
    return base64.b64encode(key.public_key().public_bytes_raw()).decode()


def _verify(key: Any, body: bytes, seal: bytes) -> None:
    from cryptography.exceptions import InvalidSignature

    try:
        key.verify(seal[_KEY_SIZE:], _CONTEXT + body)
    except InvalidSignature:
        raise Unsigned("it was altered after it was signed") from None


@functools.cache
def private_key(setting: str) -> Any:
    kind = _library().Ed25519PrivateKey
    from cryptography.hazmat.primitives import serialization

    loaders = [
        lambda text: kind.from_private_bytes(base64.b64decode(text, validate=True)),
        lambda text: serialization.load_pem_private_key(text, None),
        lambda text: serialization.load_ssh_private_key(text, None),
    ]
    if key := _load(setting, kind, loaders):
        return key
    what = "it is neither an Ed25519 private key with no password, nor the path of a file with one."
    raise ConfigError(message("signing_key", what, "make one with `warmjit keygen FILE`."))


@functools.cache
def _public_key(setting: str) -> Any:
    kind = _library().Ed25519PublicKey
    from cryptography.hazmat.primitives import serialization

    loaders = [
        lambda text: kind.from_public_bytes(base64.b64decode(text, validate=True)),
        serialization.load_pem_public_key,
        serialization.load_ssh_public_key,
    ]
    if key := _load(setting, kind, loaders):
        return key
    shown = (
        "a private key" if "PRIVATE" in setting else repr(os.path.basename(setting)[:20] + "...")
    )
    what = f"{shown} is neither an Ed25519 public key, nor the path of a file with one."
    raise ConfigError(message("trusted_keys", what, "give the line that `warmjit keygen` printed."))


def _load(setting: str, kind: type, loaders: Sequence[Callable[..., Any]]) -> Any:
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
        return key if isinstance(key, kind) else None
    return None


def _library() -> Any:
    try:
        from cryptography.hazmat.primitives.asymmetric import ed25519
    except ImportError:
        what = "signatures need the package cryptography, which is not installed."
        raise ConfigError(
            message("warmjit", what, "install warmjit with its `signing` extra.")
        ) from None
    return ed25519
