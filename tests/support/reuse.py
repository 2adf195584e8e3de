"""Runs a project and reports what its compiles reused."""

from types import SimpleNamespace

_MAIN = """
import runpy, warmjit
events = []
warmjit.add_listener(events.append)
value = runpy.run_path("program.py", run_name="__main__")["result"]
fields = "compiled_callees reused_callees compiled_routines reused_routines".split()
result = value, [[getattr(event, name) for event in events] for name in fields]
"""


def runner(project, forked):
    """Return a function that runs the project's `program.py` in a process of its own."""

    def run(**settings):
        (project.folder / "main.py").write_text(_MAIN)
        report = forked(project.folder, **settings)
        result, (compiled, reused, compiled_routines, reused_routines) = report.result
        return SimpleNamespace(
            result=result,
            counts=report.counts,
            warnings=report.warnings,
            compiled=sorted({name for names in compiled for name in names}),
            reused=sorted({name for names in reused for name in names}),
            routines=(sum(compiled_routines), sum(reused_routines)),
        )

    return run


def forget_entries(cache):
    """Leave only the records in a cache folder."""
    for path in cache.rglob("*.entry"):
        path.unlink()
