"""The list of a job's entries in a remote, and the prefetch that it allows."""

import shutil
import threading

import pytest
from support.caches import end_process, fetch, made, store, with_conditions

import warmjit
from warmjit import WarmjitWarning
from warmjit._base import settings
from warmjit._cache import signing, tiers
from warmjit._cache.remote import MAX_NAMES, backend, jobs
from warmjit._cache.store import Store


@pytest.fixture
def run(web, cache):
    """Gives a function that plays a run on a new machine, which compiles what it cannot fetch."""

    def play(name, entries):
        warmjit.configure(run=name)
        web.requests.clear()
        hits = [fetch(entry) for entry in entries]
        for entry in [entry for entry, is_hit in zip(entries, hits, strict=True) if not is_hit]:
            tiers.publish(Store(str(cache)), settings.current(), entry.record, entry.data)
        end_process()
        shutil.rmtree(cache, ignore_errors=True)
        return sum(hits)

    return play


def requests(web):
    """Return the requests, less those for lists of names, which an earlier helper may recheck."""
    made_now = [(method, path.removeprefix("/cache/")) for method, path, _ in web.requests]
    return sorted(each for each in made_now if not each[1].endswith("/names"))


def listed(web):
    data = web.files[f"/cache/{jobs.list_name(settings.current())}"]
    return [line.entry for line in jobs.decode(data)]


def test_a_second_run_fetches_each_entry_once_and_all_at_the_same_time(web, run):
    entries = [*map(made, range(7)), with_conditions(7, {"a": "b"})]
    assert run("1", entries) == 0
    together = threading.Barrier(len(entries))
    web.instead = lambda request: request.path.endswith(".entry") and together.wait(30) and None
    assert run("2", entries) == len(entries)
    names = [jobs.list_name(settings.current()), *(entry.name for entry in entries)]
    assert requests(web) == sorted(("GET", name) for name in names)


def test_only_what_this_program_of_this_job_lacks_is_prefetched(web, run, cache, monkeypatch):
    run("1", [made(0), made(1)])
    for change in (
        lambda patch: patch.setenv("GITHUB_JOB", "other"),
        lambda patch: patch.setattr("sys.argv", ["other.py"]),
        lambda patch: store(cache, 1) and end_process(),
    ):
        with monkeypatch.context() as patch:
            warmjit.configure(remote_readonly=True)
            change(patch)
            assert run("2", [made(0)]) == 1
            assert requests(web) == [
                ("GET", made(0).name),
                ("GET", jobs.list_name(settings.current())),
            ]


def test_the_list_keeps_two_runs_and_all_their_processes(web, run):
    for name, number in [("1", 0), ("2", 1), ("3", 2), ("3", 3)]:
        run(name, [made(number)])
    assert listed(web) == [made(number).name for number in (3, 2, 1)]


def test_no_list_is_written_once_uploads_are_forbidden(web, run):
    run(None, [made(0)])
    warmjit.configure(run="1")
    web.requests.clear()
    assert fetch(made(0))
    warmjit.configure(remote_readonly=True)
    end_process()
    assert {method for method, _ in requests(web)} == {"GET"}


def test_a_run_with_no_name_has_no_list(web, run):
    run(None, [made(0)])
    assert requests(web) == [("GET", made(0).name), ("PUT", made(0).name)]


@pytest.mark.parametrize(
    ("forged", "said"), [(made(0).data[:-1], "checksum"), (made(0).data, "no trusted key")]
)
def test_a_prefetched_entry_is_checked_like_any_other(web, run, tmp_path, forged, said):
    warmjit.configure(trusted_keys=signing.generate(tmp_path / "key"), signing_key=tmp_path / "key")
    run("1", [made(1), made(0)])
    assert made(0).name in listed(web)
    web.files[f"/cache/{made(0).name}"] = forged
    with pytest.warns(WarmjitWarning, match=said):
        assert run("2", [made(1), made(0)]) == 1


def test_a_list_can_name_nothing_but_entries(web, run):
    run("1", [made(0)])
    name = jobs.list_name(settings.current())
    line = web.files[f"/cache/{name}"]
    web.files[f"/cache/{name}"] = b"\xff\n../" + line + line.replace(b".entry", b".other")
    warmjit.configure(remote_readonly=True)
    assert run("2", [made(0)]) == 1
    assert requests(web) == [("GET", made(0).name), ("GET", name)]


def test_a_program_writes_the_list_as_it_exits(web, project):
    project.write(main="result = gpu.jit(lambda: None).entry(arch='sm_90').name")
    assert project.run(GITHUB_RUN_ID="1").stderr == ""
    assert [f"/cache/{n}" for n in listed(web)] == [p for p in web.files if p.endswith(".entry")]


def test_a_list_cannot_make_one_lookup_try_thousands_of_names(web, run):
    run("1", [made(0)])
    name = f"/cache/{jobs.list_name(settings.current())}"
    (line,) = jobs.decode(web.files[name])
    folder = made(1).name.rpartition("/")[0]
    lines = [line._replace(entry=f"{folder}/{number:032x}.entry") for number in range(300)]
    web.files[name] = "".join(f"{' '.join(each)}\n" for each in lines).encode()
    warmjit.configure(remote_readonly=True)
    assert run("2", [made(1)]) == 0
    assert len({*requests(web)}) <= 2 + MAX_NAMES


def test_downloads_under_way_count_against_the_memory_for_prefetching(monkeypatch):
    monkeypatch.setattr(backend, "_MAX_PREFETCHED", 1000)
    names = [str(number) for number in range(8)]
    together = threading.Barrier(len(names))

    class Large(backend.Backend):
        def download(self, name):
            if threading.current_thread() is not threading.main_thread():
                together.wait(30)
            return self._joined(bytes(100) for _ in range(9))

    large = Large(10**6)
    large.prefetch(names)
    large._pool.shutdown()
    assert sum(len(each.result() or b"") for each in large._prefetched.values()) <= 1000
    assert [len(large.get(name)) for name in names] == [900] * len(names)
    assert large._prefetched_size == 0
