"""The plugin behind `pytest --warmjit`. Without that option it only records whether tests passed.

pytest loads this module wherever warmjit is installed, so it uses nothing that pytest 6.2 or
pluggy 0.13 lacks. `.ci/test-pytest` checks that.
"""

from __future__ import annotations

import contextlib
import os
import tempfile
from typing import Any

import pytest

from warmjit._cache import outcome


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add `--warmjit` and the options that imply it."""
    group = parser.getgroup("warmjit", "caching numba's compiles")
    group.addoption("--warmjit", action="store_true", help="cache every numba CPU function")
    for name, text in [("include", "only"), ("exclude", "all but")]:
        what = f"cache {text} these packages, modules or functions; implies --warmjit"
        group.addoption(f"--warmjit-{name}", action="append", metavar="NAMES", help=what)
    what = "compile and run numba.cuda's kernels with warmjit too; implies --warmjit"
    group.addoption("--warmjit-cuda", action="store_true", help=what)
    what = "fail the run if anything is compiled; implies --warmjit"
    group.addoption("--warmjit-fail-on-compile", action="store_true", help=what)


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Adopt numba before any conftest is loaded, since one can import a library that compiles."""
    _start(early_config, early_config.known_args_namespace)


def pytest_configure(config: pytest.Config) -> None:
    """Adopt numba if the earlier hook did not, as when this plugin was loaded late."""
    _start(config, config.option)


def pytest_sessionstart(session: pytest.Session) -> None:
    """Count the tests as a step of their run, which is complete only if they pass."""
    with contextlib.suppress(ImportError):  # A broken installation must not stop other tests.
        from warmjit._cache import journal

        journal.announce_step()
    parent = os.getppid()

    def record_result() -> None:
        # An xdist worker whose controller was killed stops early, and reports no failure.
        is_orphan = hasattr(session.config, "workerinput") and os.getppid() != parent
        outcome.record_tests(session.exitstatus == pytest.ExitCode.OK and not is_orphan)

    # Other plugins may change the status until the session has finished.
    session.config.add_cleanup(record_result)


def _start(config: pytest.Config, options: Any) -> None:
    """Adopt numba and register the summary, once, if any of our options is given."""
    names = {name: getattr(options, f"warmjit_{name}") for name in ("include", "exclude")}
    flags = (options.warmjit, options.warmjit_cuda, options.warmjit_fail_on_compile)
    is_asked = any(flags) or any(names.values())
    if not is_asked or config.pluginmanager.has_plugin("warmjit summary"):
        return
    import warmjit

    try:
        scope = {name: ",".join(given) for name, given in names.items() if given}
        warmjit.adopt(cuda=options.warmjit_cuda, **scope)
    except warmjit.ConfigError as error:
        raise pytest.UsageError(str(error)) from None
    config.pluginmanager.register(_Summary(config), "warmjit summary")


class _Summary:
    """A plugin that prints the hits and compiles of a test run.

    Workers, and any process that a test starts, write their events to its trace file too.
    """

    def __init__(self, config: pytest.Config) -> None:
        from warmjit._base import stats

        self._config, self._events = config, list[dict[str, Any]]()
        # On Windows, nobody else can open a NamedTemporaryFile in the usual way.
        folder = tempfile.TemporaryDirectory(prefix="warmjit-", ignore_cleanup_errors=True)
        config.add_cleanup(folder.cleanup)
        path = os.path.join(folder.name, "events.jsonl")
        self._trace = open(path, "x+b")
        config.add_cleanup(self._trace.close)
        config.add_cleanup(stats.trace_into(path))

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        """Read the events, and fail the run if it compiled in spite of the option against that."""
        from warmjit._base.stats import events_in

        self._trace.seek(0)
        self._events = events_in(self._trace.read())
        if self._is_failure() and session.exitstatus == pytest.ExitCode.OK:
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    @pytest.hookimpl(trylast=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        """Print the totals, after the reason for all that was uncached or forbidden."""
        from warmjit._base.errors import printable
        from warmjit._base.events import call_text
        from warmjit._base.formatting import counted

        hits, uncached = self._of("hit"), self._of("uncached")
        compiles = self._of("compile") + uncached
        from_numba = [event for event in hits if event["found_in"] == "numba cache"]
        lines = [f"{_name(e)} {e['causes'][0]}" for e in uncached + from_numba]
        if self._is_failure():
            lines += [
                f"{call_text(_name(e), e['signature'], e['constants'])}: {'; '.join(e['causes'])}"
                for e in self._of("compile")
            ]
        for line in dict.fromkeys(lines):
            terminalreporter.write_line(printable(line))
        line = f"warmjit: {counted(len(hits), 'hit')}"
        line += f" ({len(from_numba)} in numba's own cache)" if from_numba else ""
        line += f", {counted(len(compiles), 'compile')}"
        line += f" ({len(uncached)} uncached)" if uncached else ""
        line += f", {sum(event['saved'] for event in hits):.1f} s saved"
        line += "; failed by --warmjit-fail-on-compile" if self._is_failure() else ""
        terminalreporter.write_line(line, red=self._is_failure())

    def _is_failure(self) -> bool:
        is_worker = hasattr(self._config, "workerinput")
        is_strict = self._config.getoption("warmjit_fail_on_compile") and not is_worker
        return bool(is_strict and (self._of("compile") or self._of("uncached")))

    def _of(self, kind: str) -> list[dict[str, Any]]:
        return [event for event in self._events if event["kind"] == kind]


def _name(event: dict[str, Any]) -> str:
    return f"{event['module']}.{event['function']}"
