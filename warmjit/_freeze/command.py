"""The steps of `warmjit freeze`, from the author's wheel to a frozen one that has been checked."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from warmjit._base.errors import ConfigError, message
from warmjit._base.formatting import counted
from warmjit._freeze import imports, metadata, numba_uses, recording, vendoring, warm_up, wheels
from warmjit._freeze.numba_uses import Use
from warmjit._freeze.wheels import Wheel

#: Packages that come with warmjit, and that the frozen wheel's users may therefore lack.
_WARMJIT_NEEDS = ("xxhash", "cloudpickle", "diskcache")
_STDERR = 2

_Say = Callable[[str], None]


class Frozen(NamedTuple):
    """A frozen wheel, and what it holds."""

    path: Path
    functions: int
    entries: int
    #: The place and the name of each jitted function that the warm-up never reached.
    unreached: list[str]


def freeze(
    path: Path, words: Sequence[str], output: Path, architectures: Sequence[str], say: _Say
) -> Frozen:
    """Freeze the wheel at `path`, with the warm-up that Python runs when it is given `words`.

    The folder `output` is touched only once the warm-up has passed against the result. `say` is
    given each line of progress, and each remark.
    """
    _check_output(output)
    with tempfile.TemporaryDirectory(prefix="warmjit-", ignore_cleanup_errors=True) as name:
        scratch = Path(name).resolve()
        staging = scratch / "staging"
        staging.mkdir()

        wheel = wheels.unpack(path, scratch / "recording")
        in_tests = _rewrite_and_check(wheel, say)
        recording.prepare(wheel.folder, wheel.runtime_name, staging, architectures)
        _record(wheel, words, in_tests, say)
        recorded = _read_recording(wheel, staging, say)

        # A fresh copy has nothing that the warm-up wrote.
        wheel = wheels.unpack(path, scratch / "building")
        imports.rewrite_folder(wheel.folder, wheel.runtime_name)
        vendoring.write_runtime(wheel.folder, wheel.runtime_name, staging, wheel.name)
        metadata.edit(wheel, recorded.needs_scipy)
        built = wheels.pack(wheel, scratch / "built")

        destination = output / built.name
        if destination.exists() and destination.samefile(path):
            what = "the frozen wheel has the same name, and would replace this one."
            raise ConfigError(message(str(path), what, "give another folder as --output."))
        outcome = _verify(wheels.unpack(built, scratch / "checking"), path, words, say)
        _check_lookups(path, recorded.calls, outcome)
        _publish(built, destination)
    return Frozen(destination, recorded.functions, recorded.entries, recorded.unreached)


def _check_output(output: Path) -> None:
    """Refuse a folder that cannot be written, before the warm-up has taken its time."""
    nearest = next(each for each in (output, *output.absolute().parents) if each.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK | os.X_OK):
        what = f"{nearest} is not a folder that you can write to."
        raise ConfigError(message("--output", what, "give another folder."))


def _rewrite_and_check(wheel: Wheel, say: _Say) -> list[Use]:
    """Rewrite the imports, and refuse a wheel that cannot be frozen.

    Return the unsupported uses of numba in tests, which matter only if the warm-up imports them.
    """
    if (wheel.folder / wheel.runtime_name).exists():
        what = f"the wheel is frozen already: it holds the package {wheel.runtime_name}."
        raise ConfigError(message(str(wheel.path), what, "freeze the wheel that it was made from."))
    metadata.check(wheel)
    found = imports.rewrite_folder(wheel.folder, wheel.runtime_name)
    for name in found.unparsable:
        say(f"{name}: this file is not valid for this Python, so its imports are left as they are.")
    if not found.changed:
        what = "no module of the wheel imports numba or warmjit, so there is nothing to freeze."
        fix = "give the wheel that defines the jitted functions."
        raise ConfigError(message(str(wheel.path), what, fix))
    unhandled = [use for use in found.unsupported if not use.is_handled]
    _refuse(wheel, [use for use in unhandled if not warm_up.is_test(use.filename)])
    for use in found.unsupported:
        if use.is_handled:
            what = f"a frozen package has no `{use.name}`, so the handler of that error will run."
            say(f"{use.filename}:{use.line}: {what}")
    return unhandled


def _refuse(wheel: Wheel, uses: list[Use]) -> None:
    """Raise an error that lists each of these unsupported uses, if there are any."""
    if uses:
        *names, last = numba_uses.SUPPORTED
        lines = [
            f"{wheel.path}: of numba, a frozen package has only {', '.join(names)} and {last}."
        ]
        lines += [
            message(f"{use.filename}:{use.line}", f"`{use.name}` cannot be frozen.", use.fix)
            for use in uses
        ]
        raise ConfigError("\n".join(lines))


def _record(wheel: Wheel, words: Sequence[str], in_tests: list[Use], say: _Say) -> None:
    """Run the warm-up against the stand-in runtime, which records what it compiles."""
    say("Running the warm-up.")
    outcome = warm_up.run(words, wheel.folder, _STDERR)
    _refuse(wheel, [use for use in in_tests if use.filename in outcome.imported])
    if outcome.status:
        what = f"the warm-up failed with {outcome.ending}. Its output is above."
        fix = "make it pass with the wheel's package, whose dependencies must be installed."
        if "pytest" in words and any(map(warm_up.is_test, outcome.imported)):
            fix += " Name tests inside the package with --pyargs, and not by their paths."
        raise ConfigError(message(str(wheel.path), what, fix))
    if not outcome.imported:
        what = "the warm-up imported no module of the wheel."
        fix = "import the package in the warm-up, and call its jitted functions."
        raise ConfigError(message(str(wheel.path), what, fix))
    for filename in dict.fromkeys(use.filename for use in in_tests):
        names = ", ".join(sorted({f"`{u.name}`" for u in in_tests if u.filename == filename}))
        say(
            f"{filename}: this test module uses {names}, which a frozen package lacks. The warm-up "
            "does not import it, so it stays in the wheel, but it will fail there."
        )


def _read_recording(wheel: Wheel, staging: Path, say: _Say) -> recording.Recording:
    """Return what the warm-up recorded, if a wheel can be made of it."""
    recorded = recording.read(staging)
    if recorded.unreached:
        say(f"The warm-up never reached {counted(len(recorded.unreached), 'jitted function')}:")
        for line in recorded.unreached:
            say(f"  {line}")
    if recorded.failures:
        raise ConfigError("\n".join(recorded.failures))
    if not recorded.entries:
        what = "the warm-up called no jitted function of the wheel, so there is nothing to freeze."
        fix = "call each function in the warm-up, with the types that its users will pass."
        raise ConfigError(message(str(wheel.path), what, fix))
    return recorded


def _verify(frozen: Wheel, source: Path, words: Sequence[str], say: _Say) -> warm_up.Outcome:
    """Run the warm-up against the frozen wheel, without the packages that its users may lack."""
    required = metadata.required_names(frozen)
    hidden = [*metadata.DROPPED, *(name for name in _WARMJIT_NEEDS if name not in required)]
    say("Running the warm-up again, against the frozen wheel and without numba.")
    with tempfile.TemporaryFile() as output:
        outcome = warm_up.run(words, frozen.folder, output, hidden)
        if not outcome.status:
            return outcome
        output.seek(0)
        printed = output.read().decode(errors="replace").splitlines()
    what = f"against the frozen wheel, the warm-up failed with {outcome.ending}."
    fix = (
        "make the same calls in each run of the warm-up, and let neither it nor the package need "
        f"any of {', '.join(hidden)}."
    )
    raise ConfigError(message(str(source), what, fix, "".join(f"    {t}\n" for t in printed)))


def _check_lookups(source: Path, recorded: frozenset[str], outcome: warm_up.Outcome) -> None:
    """Refuse a wheel against which the warm-up passed without the code that was recorded."""
    if missed := sorted(recorded & outcome.missed - outcome.found):
        what = "the frozen wheel found no code for these calls, though the warm-up went on."
        fix = "give the globals that they read the same values in each run."
        raise ConfigError(message(str(source), what, fix, "".join(f"    {x}\n" for x in missed)))
    wanted, used = ({call.partition(" ")[0] for call in each} for each in (recorded, outcome.found))
    if unused := sorted(wanted - used):
        what = "the warm-up compiled these functions, but never used them in the frozen wheel."
        fix = "make the same calls in each run. To test for numba, import it and catch ImportError."
        raise ConfigError(message(str(source), what, fix, "".join(f"    {x}\n" for x in unused)))


def _publish(built: Path, destination: Path) -> None:
    """Copy the wheel to its place, so that no reader ever sees a part of it."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".warmjit-", dir=destination.parent) as name:
        os.replace(shutil.copyfile(built, Path(name, "wheel")), destination)
