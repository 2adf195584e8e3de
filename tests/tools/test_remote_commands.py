"""`warmjit push`, `pull` and `doctor --remote`."""

import shutil

import pytest
from support import servers
from support.caches import end_process, fetch, made, numbers_in, store

import warmjit
from warmjit._cache import entry_file, signing


def store_locally(cache, *numbers, **fields):
    warmjit.configure(remote="none")
    entries = store(cache, *numbers, **fields)
    warmjit.configure(remote=None)
    return entries


def counts(report):
    return report["entries"], report["present"], report["missing"]


@pytest.mark.parametrize("kind", ["web", "bucket", "folder"])
def test_push_fills_a_remote_and_pull_restores_a_run(
    kind, request, cache, command, tmp_path, monkeypatch
):
    if kind == "folder":
        monkeypatch.setenv("WARMJIT_REMOTE", str(tmp_path / "shared"))
    else:
        request.getfixturevalue(kind)
    store_locally(cache, 0, 1, run="old")
    store_locally(cache, 2, run="old", manifest=entry_file.Manifest(entry_file.TUNING))
    store_locally(cache, 3, run="new")
    assert counts(command("push", "--run", "new", "--json")) == (1, 0, 0)
    assert counts(command("push", "--json")) == (3, 1, 0)
    shutil.rmtree(cache / "entries")
    assert counts(command("pull", "--run", "old", "--json")) == (3, 0, 0)
    assert numbers_in(cache) == [0, 1, 2]


def test_pull_on_a_new_machine_follows_the_jobs_list(web, cache, command):
    warmjit.configure(run="1")
    assert counts(command("pull", "--json")) == (0, 0, 0)
    fetch(made(0)), store(cache, 0, 1, 2), end_process()
    shutil.rmtree(cache)
    web.files[f"/cache/{made(1).name}"] = made(0).data
    del web.files[f"/cache/{made(2).name}"]
    assert counts(command("pull", "--json")) == (1, 0, 2)
    assert numbers_in(cache) == [0]


def test_pull_wants_signatures_and_push_supplies_them(web, cache, command, tmp_path):
    store(cache, 0), end_process()
    warmjit.configure(trusted_keys=signing.generate(tmp_path / "key"))
    (cache / "entries").rename(tmp_path / "aside")
    assert counts(command("pull", "--last-run", "--json")) == (0, 0, 1)
    assert "WARMJIT_SIGNING_KEY" in command("push", status=2)
    (tmp_path / "aside").rename(cache / "entries")
    warmjit.configure(signing_key=tmp_path / "key")
    assert counts(command("push", "--json")) == (1, 0, 0)
    assert fetch(made(0))


def test_push_leaves_out_damage_and_reports_a_refusal(web, cache, command):
    good, bad = store_locally(cache, 0, 1)
    (cache / bad.name).write_bytes(bad.data[:-1])
    web.before = lambda method: 403
    assert "access was denied" in command("push", status=2)
    web.before = lambda method: None
    assert counts(command("push", "--json")) == (1, 0, 1)
    assert [path for path in web.files if path.endswith(".entry")] == [f"/cache/{good.name}"]


def test_push_obeys_the_settings(web, cache, command):
    store_locally(cache, 0)
    warmjit.configure(remote_readonly=True)
    assert "WARMJIT_REMOTE_READONLY=0" in command("push", status=2)
    warmjit.configure(remote="none")
    assert "set WARMJIT_REMOTE." in command("push", status=2)
    assert web.requests == []


def test_doctor_finds_a_sound_bucket_sound(bucket, command):
    report = command("doctor", "--remote", "--json")
    assert report["remote"] == dict.fromkeys(("write", "read", "listing"), "works")


@pytest.mark.parametrize("missing", ["write", "read", "listing"])
def test_doctor_says_which_right_is_missing(web, command, monkeypatch, missing):
    for name, value in servers.s3_variables(web.url).items():
        monkeypatch.setenv(name, value)
    warmjit.configure(remote="s3://cache")

    def instead(request):
        action = "write" if request.command == "PUT" else "read"
        if "list-type" in request.path:
            return (403, {}, b"") if missing == "listing" else (200, {}, b"<ListBucketResult/>")
        return action == missing and (403, {}, b"")

    web.instead = instead
    report = command("doctor", "--remote", "--json", status=1)
    failed = {action: text for action, text in report["remote"].items() if text != "works"}
    assert failed == {missing: "fails: access was denied"} and len(report["faults"]) == 1


def test_doctor_writes_nothing_to_a_remote_that_is_only_read(web, command):
    warmjit.configure(remote_readonly=True)
    assert "not tried" in command("doctor", "--remote")
    assert {method for method, _, _ in web.requests} == {"GET"}


def test_push_replaces_a_damaged_tuning_and_keeps_a_sound_one(web, cache, command):
    tuning = {"manifest": entry_file.Manifest(entry_file.TUNING)}
    damaged, sound = store_locally(cache, 0, 1, **tuning)
    rival = made(1, size=2000, **tuning)
    web.files |= {f"/cache/{damaged.name}": damaged.data[:-1], f"/cache/{sound.name}": rival.data}
    assert counts(command("push", "--json")) == (1, 1, 0)
    assert web.files[f"/cache/{damaged.name}"] == damaged.data
    assert web.files[f"/cache/{sound.name}"] == rival.data
