"""The `export` and `import` commands, and signatures on bundles and layers."""

import io
import json
import os
import struct
import subprocess
import sys

import pytest
import xxhash
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given
from hypothesis import strategies as st
from support.caches import COMPILED, HIT, kernel, listing, made, numbers_in, store, use

import warmjit
from warmjit import WarmjitWarning
from warmjit._cache import bundle, entry_file, signing


@pytest.fixture
def file(tmp_path):
    return tmp_path / "all é.warmjit"


def bundle_of(*entries):
    """Return the bytes of a bundle of these entries."""
    stream = io.BytesIO()
    bundle.write(stream, [lambda data=data: data for data in entries])
    return stream.getvalue()


def entries_in(data):
    """Return the bytes of each entry in a bundle, or None if the bundle is refused."""
    stream = io.BytesIO(data)
    try:
        bundle.check(stream)
        return [data for _, data in bundle.read(stream, None)]
    except entry_file.UnreadableEntry:
        return None


def test_an_exported_entry_is_a_hit_after_its_import(cache, command, file):
    assert kernel() == COMPILED
    command("export", file)
    command("clear")
    assert "1 entry checked" in command("verify", file)
    assert command("import", file, "--json")["added"] == 1
    assert command("import", file, "--json") == {"added": 0, "records": 0, "present": 1, "size": 0}
    assert kernel() == HIT


def test_equal_entries_give_equal_bytes(tmp_path, command, file):
    store(tmp_path / "a", 0, 1, 2, 3)
    store(tmp_path / "b", 3, 1, 0, 2, age=500)
    command("export", file, "--cache-dir", tmp_path / "a")
    first = file.read_bytes()
    command("export", file, "--cache-dir", tmp_path / "b")
    assert file.read_bytes() == first and len(entries_in(first)) == 4


def test_exporting_a_run_takes_only_the_intact_entries_that_it_used(cache, command, file):
    kept, damaged, _ = store(cache, 0, 1, 2, run="first")
    for entry in (kept, damaged, made(3)):
        use(cache, entry, "second")
    (cache / damaged.name).write_bytes(b"")
    assert command("export", file, "--last-run", "--json")["missing"] == 2
    assert entries_in(file.read_bytes()) == [kept.data]
    assert command("export", file, "--run", "first", "--json")["entries"] == 2


def test_a_failed_export_leaves_the_old_file(cache, command, file, monkeypatch):
    store(cache, 0, 1, 2)
    file.write_text("old")
    monkeypatch.setattr(bundle, "MAX_SIZE", 2000)
    assert "--last-run" in command("export", file, status=2)
    assert "No such file" in command("export", file.parent / "absent" / "a", status=2)
    assert set(file.parent.iterdir()) == {cache, file} and file.read_text() == "old"


def test_every_truncation_and_flip_is_refused():
    data = bundle_of(made(0, 510).data, made(1, 510).data)
    assert len(entries_in(data)) == 2
    for at in range(len(data)):
        assert entries_in(data[:at]) is None
        assert entries_in(data[:at] + bytes([data[at] ^ 1 << at % 8]) + data[at + 1 :]) is None


@given(
    st.lists(st.tuples(st.integers(0, 40) | st.integers(0, 999), st.binary(max_size=8)), max_size=3)
)
def test_generated_edits_under_a_right_checksum_let_in_only_whole_entries(edits):
    entries = [made(0, 510).data, made(1, 510).data]
    body = bytearray(bundle_of(*entries)[:-16])
    for at, new in edits:
        body[at : at + len(new)] = new
    assert entries_in(entry_file.with_checksum(bytes(body))) in (None, entries)


def header(count, size, version=1):
    return struct.pack("<8sIIQ", bundle.MAGIC, version, count, size)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not a bundle"),
        (header(0, 40, 2), "upgrade warmjit"),
        (header(200_001, 40), "the limit is 200,000"),
        (header(1, 2**33 + 1), "the limit is 8 GiB"),
        (entry_file.with_checksum(header(1, 44) + b"\xff" * 4), "larger than 256 MiB"),
        (bundle_of(made(0).data, made(1).data[:-1]), "entry 2, its checksum"),
        (bundle_of(made(0).data, made(1, key="../../x").data), "entry 2, its key"),
        (bundle_of(made(1, lookup="../" * 20 + "abcd").data), "entry 1, its key"),
    ],
    ids=range(8),
)
def test_a_bad_bundle_adds_nothing(tmp_path, command, file, data, message):
    file.write_bytes(data)
    (tmp_path / "good").write_bytes(bundle_of(made(5).data))
    before = listing(tmp_path)
    assert message in command("import", tmp_path / "good", file, status=2)
    command("verify", file, status=1)
    assert listing(tmp_path) == before


def test_a_huge_file_is_refused_unread(command, file, monkeypatch):
    monkeypatch.delattr(bundle, "_checksum")
    for stated in (2**34, 40):
        file.write_bytes(header(1, stated))
        os.truncate(file, 2**34)
        assert "17,179,869,184 bytes" in command("import", file, status=2)
    file.unlink()


def test_import_follows_no_link_out_of_the_cache(cache, tmp_path, command, file):
    file.write_bytes(bundle_of(made(0).data))
    (tmp_path / "outside").mkdir()
    (cache / "entries").mkdir(parents=True)
    (cache / made(0).name).parents[1].symlink_to(tmp_path / "outside")
    assert "symbolic link" in command("import", file, status=2)
    assert listing(tmp_path / "outside") == {}


def test_import_keeps_to_the_cap(cache, command, file):
    file.write_bytes(bundle_of(*(made(number).data for number in (5, 6, 7))))
    store(cache, 0, 1)
    warmjit.configure(max_size="2k")
    assert "raise WARMJIT_MAX_SIZE" in command("import", file, status=2)
    warmjit.configure(max_size="4.4k")
    command("import", file)
    assert numbers_in(cache) == [1, 5, 6, 7]


@pytest.fixture
def keys(tmp_path, command):
    """Two new keys, each as the path of the private key and the text of the public key."""
    return [(path, command("keygen", path).strip()) for path in (tmp_path / "a", tmp_path / "b")]


def altered(data):
    """Return an entry with one bit changed, and with a checksum that matches the change."""
    return entry_file.with_checksum(data[:-200] + bytes([data[-200] ^ 1]) + data[-199:-16])


def test_only_what_a_trusted_key_signed_is_imported(cache, command, file, keys):
    (ours, public), (theirs, _) = keys
    (entry,) = store(cache, 0)
    warmjit.configure(signing_key=ours)
    command("export", file)
    good = file.read_bytes()
    command("export", file)
    assert file.read_bytes() == good
    command("clear")
    warmjit.configure(signing_key=None, trusted_keys=public)
    for data, message in [
        (entry.data, "no trusted key"),
        (signing.sign(entry.data, str(theirs)), "no trusted key"),
        (altered(*entries_in(good)), "altered"),
    ]:
        file.write_bytes(bundle_of(data))
        assert message in command("import", file, status=2) and numbers_in(cache) == []
    file.write_bytes(good)
    command("import", file)
    assert command("show", "f0", "--json")["signed_by"] == public
    command("verify", "--signed")
    store(cache, 1)
    assert len(command("verify", "--signed", "--json", status=1)["failed"]) == 1


def test_a_layer_needs_signatures_once_a_key_is_trusted(cache, tmp_path, keys, monkeypatch):
    (ours, public), (_, other) = keys
    layer = tmp_path / "layer"
    warmjit.configure(cache_dir=layer)
    kernel(0)
    warmjit.configure(signing_key=ours)
    kernel(1)
    layer.chmod(0o777)  # With signatures, that does not matter.
    warmjit.configure(cache_dir=None, layers=layer, trusted_keys=[other, public], readonly=True)
    assert kernel(1) == HIT
    with pytest.warns(WarmjitWarning, match="no trusted key"):
        assert kernel(0) == COMPILED
    for path in layer.rglob("*.entry"):
        path.write_bytes(altered(path.read_bytes()))
    decoded, decode = [], entry_file.decode
    monkeypatch.setattr(entry_file, "decode", lambda data: decoded.append(data) or decode(data))
    assert kernel(1) == COMPILED and len(decoded) == 1  # That is the new entry.


def test_keys_that_cannot_be_read_trust_nothing_and_leak_nothing(cache, tmp_path, command):
    kernel(0)
    layer = cache.rename(tmp_path / "layer")
    warmjit.configure(layers=layer, trusted_keys="a typo", signing_key="-----BEGIN SECRET")
    with pytest.warns(WarmjitWarning) as caught:
        assert [kernel(0), kernel(0)] == [COMPILED, HIT]
    texts = [str(each.message) for each in caught] + [command("export", tmp_path / "a", status=2)]
    assert [text.split(":")[0] for text in texts] == ["trusted_keys", "signing_key", "signing_key"]
    assert "SECRET" not in "".join(texts) and "a typo" in texts[0]


@pytest.mark.parametrize("is_file", [False, True])
@pytest.mark.parametrize(
    "formats",
    [
        (
            serialization.PrivateFormat.PKCS8,
            serialization.Encoding.PEM,
            serialization.PublicFormat.SubjectPublicKeyInfo,
        ),
        (
            serialization.PrivateFormat.OpenSSH,
            serialization.Encoding.OpenSSH,
            serialization.PublicFormat.OpenSSH,
        ),
    ],
)
def test_keys_from_openssl_and_ssh_are_accepted(cache, tmp_path, command, formats, is_file):
    key = Ed25519PrivateKey.generate()
    private = key.private_bytes(
        serialization.Encoding.PEM, formats[0], serialization.NoEncryption()
    ).decode()
    given = {
        "signing_key": private,
        "trusted_keys": key.public_key().public_bytes(*formats[1:]).decode(),
    }
    for name, text in given.items() if is_file else ():
        given[name] = tmp_path / name
        given[name].write_bytes(("\ufeff" + text.replace("\n", "\r\n")).encode())
    warmjit.configure(**given)
    store(cache, 0)
    assert "1 entry checked, 0 failed" in command("verify", "--signed")


def test_version_1_is_as_the_docs_give_it():
    """Stored entries and bundles must open in every later release."""
    entry, key = made(0), Ed25519PrivateKey.from_private_bytes(bytes(32))
    fields = entry.record._asdict() | {"manifest": {}, "artifacts": [["object", 500]]}
    text = json.dumps(fields, separators=(",", ":")).encode()
    body = b"WARMJIT\0" + struct.pack("<II", 1, len(text)) + text + bytes(500)
    body += key.public_key().public_bytes_raw() + key.sign(b"warmjit entry\0" + body)
    signed = body + xxhash.xxh3_128_digest(body)
    whole = b"WARMJITB" + struct.pack("<IIQI", 1, 1, 44 + len(signed), len(signed)) + signed
    whole += xxhash.xxh3_128_digest(whole)
    assert bundle_of(signing.sign(entry.data, "A" * 43 + "=")) == whole
    assert [entry_file.decode(data) for data in entries_in(whole)] == [entry.record]


def test_keygen_keeps_the_key_private_and_replaces_none(keys, command):
    path = keys[0][0]
    before = path.read_text()
    assert "never replaces" in command("keygen", path, status=2)
    assert (path.stat().st_mode & 0o777, path.read_text()) == (0o600, before)


def test_a_command_ends_quietly_if_its_output_is_closed(cache):
    store(cache, 0)
    reading, writing = os.pipe()
    os.close(reading)
    command = [sys.executable, "-m", "warmjit", "ls"]
    done = subprocess.run(command, stdout=writing, stderr=subprocess.PIPE, check=False)
    os.close(writing)
    assert (done.returncode, done.stderr) == (0, b"")
