"""`warmjit show`. It runs and unpickles nothing of an entry."""

from __future__ import annotations

import difflib
import importlib.util
import os
import re
import shutil
import subprocess
import tempfile
from argparse import Namespace
from typing import Any

from warmjit._base.errors import ConfigError, message, printable
from warmjit._base.events import call_text
from warmjit._base.formatting import short
from warmjit._base.settings import Settings
from warmjit._cache import inventory, signing
from warmjit._cache.entry_file import StoredEntry
from warmjit._cache.inventory import File
from warmjit._cache.store import Store
from warmjit._engine.explain import differences
from warmjit._tools.cli import folder, listing
from warmjit._tools.cli.reports import Report, table, time_text

#: Each stage's language, for highlighting.
STAGES = {
    "source": "python",
    "cuda": "cuda",
    "ptx": "ptx",
    "sass": "nasm",
    "spirv": "llvm",
    "asm": "objdump",
}
# For a stage that is made from machine code: its artifact, the command, and how to get that.
_DISASSEMBLERS = {
    "asm": ("object", ["objdump", "-dr", "--no-show-raw-insn"], "install binutils."),
    "sass": ("cubin", ["nvdisasm", "--print-code"], "pip install nvidia-cuda-nvdisasm"),
    "spirv": ("spirv", ["spirv-dis", "--no-color"], "install spirv-tools."),
}
_MOST_LISTED = 8
_Entry = tuple[File, StoredEntry, bytes]


def show(options: Namespace, settings: Settings) -> Report:
    """Show an entry, one of its stages, or how two entries differ.

    ENTRY is the start of a key or a function's name. Narrow a name down by constants, types or
    an architecture, as in fir:n=8:float32:sm_90.
    """
    store = folder.to_read(settings)
    found = _matching(store, options.entry)
    if options.diff is not None:
        both = found if not options.diff else [*found, *_matching(store, options.diff)]
        _insist(store, options.entry, found, 1 if options.diff else 2)
        _insist(store, options.diff or options.entry, both[1:], 1)
        return _diff(both[0][1], both[1][1], options.stage or "source")
    _insist(store, options.entry, found, 1)
    file, record, data = found[0]
    if options.artifact is not None:
        if options.artifact not in record.artifacts:
            what = f"it has no artifact {options.artifact!r}."
            fix = f"choose among: {', '.join(record.artifacts)}."
            raise ConfigError(message(record.key[:12], what, fix))
        return Report("", None, raw=record.artifacts[options.artifact])
    if options.stage:
        text = _stage(record, options.stage)
        facts = {"key": record.key, "stage": options.stage, "text": text}
        return Report(text, facts, styled=[_highlighted(text, STAGES[options.stage])])
    facts = listing.summary(store, file, record) | {
        "stages": _stages(record),
        "artifacts": {name: len(content) for name, content in record.artifacts.items()},
        "signed_by": signing.signer_of(data, record),
        **{n: getattr(record, n) for n in ("toolchain", "conditions", "timings", "report")},
    }
    top = table([(k.replace("_", " "), listing.flat(v)) for k, v in facts.items() if v])
    facts |= {"parts": record.parts, "source": record.source}
    return _with_code(top, _stage(record, "source") if record.source else "", "python", facts)


def _matching(store: Store, wanted: str) -> list[_Entry]:
    files = inventory.entries(store)
    by_key = [file for file in files if os.path.basename(file.name).startswith(wanted[:32])]
    name, *words = wanted.split(":")
    # A short name, such as `add`, can be the start of a key too.
    named = [] if len(wanted) >= 12 and by_key else listing.whole(store, files)
    found = [each for each in named if _is_named(each[1], name, words)]
    found.sort(key=lambda each: differences.summary_of(each[1]).time)
    return found or [e for e in listing.whole(store, by_key) if e[1].key.startswith(wanted)]


def _is_named(record: StoredEntry, name: str, words: list[str]) -> bool:
    traits = {
        *map("=".join, record.constants.items()),
        record.target,
        str(record.manifest.arch),
    }
    traits |= {*record.signature, *re.findall(r"\w+", " ".join(record.signature))}
    traits |= {trait.replace("'", "") for trait in traits}
    names = (record.name, differences.summary_of(record).function)
    return name in names and record.has_code and traits.issuperset(words)


def _insist(store: Store, wanted: str, found: list[_Entry], count: int) -> None:
    if len(found) != count:
        amount = "1 entry matches" if len(found) == 1 else f"{len(found) or 'no'} entries match"
        lines = [f"    {_title(record)}\n" for _, record, _ in found[:_MOST_LISTED]]
        fix = "give a key from `warmjit ls`, or narrow the name down, as in fir:n=8."
        fix = fix if count == 1 else "name the other entry after --diff."
        raise ConfigError(message(store.folder, f"{amount} {wanted!r}.", fix, "".join(lines)))


def _title(record: StoredEntry) -> str:
    made = differences.summary_of(record)
    call = call_text(made.function, tuple(record.signature), record.constants)
    where = record.manifest.arch or record.target
    return printable(f"{record.key[:12]} {short(call, 100)} on {where}, {time_text(made.time)}")


def _stages(record: StoredEntry) -> list[str]:
    needs = {stage: _DISASSEMBLERS.get(stage, [stage])[0] for stage in STAGES}
    return ["source"] * bool(record.source) + [s for s in STAGES if needs[s] in record.artifacts]


def _stage(record: StoredEntry, stage: str) -> str:
    if stage not in (known := _stages(record)):
        fix = f"choose among: {', '.join(known)}." if known else "choose another entry."
        raise ConfigError(message(record.key[:12], f"it has no stage {stage!r}.", fix))
    if stage in _DISASSEMBLERS:
        text = _disassembled(record, stage)
    else:
        text = (
            record.source or ""
            if stage == "source"
            else record.artifacts[stage].decode(errors="replace")
        )
    return text.expandtabs().strip("\n")


def _disassembled(record: StoredEntry, stage: str) -> str:
    artifact, (name, *flags), fix = _DISASSEMBLERS[stage]
    if not (program := tool(name)):
        raise ConfigError(message(f"--stage {stage}", f"it needs {name}, which is missing.", fix))
    with tempfile.TemporaryDirectory(prefix="warmjit-") as scratch:
        with open(os.path.join(scratch, artifact), "wb") as file:
            file.write(record.artifacts[artifact])
        done = subprocess.run([program, *flags, artifact], cwd=scratch, capture_output=True)
    if done.returncode:
        what = f"{name} cannot read it: {done.stderr.decode(errors='replace').strip()}"
        raise ConfigError(message(record.key[:12], what, f"save it with --artifact {artifact}."))
    return done.stdout.decode(errors="replace")


def tool(name: str) -> str | None:
    """On the path, or in one of NVIDIA's wheels."""
    spec = importlib.util.find_spec("nvidia")
    wheels = [
        os.path.join(f, "cu13", "bin") for f in (spec and spec.submodule_search_locations) or ()
    ]
    found = shutil.which(name, path=os.pathsep.join([*wheels, *os.get_exec_path()]))
    return found and os.path.abspath(found)


def _diff(old: StoredEntry, new: StoredEntry, stage: str) -> Report:
    changes = differences.between(*map(differences.summary_of, (old, new)))
    before, after = (_stage(record, stage).split("\n") for record in (old, new))
    lines = [*difflib.unified_diff(before, after, _title(old), _title(new), lineterm="")]
    top = [*map(printable, changes)] + [f"Their {stage} is the same."] * (not lines)
    facts = {"keys": [old.key, new.key], "stage": stage, "changes": changes, "diff": lines}
    return _with_code("\n".join(top), "\n".join(lines), "diff", facts)


def _with_code(top: str, code: str, language: str, facts: Any) -> Report:
    from rich.text import Text

    styled = [Text(top), *([Text(), _highlighted(code, language)] if code else [])]
    return Report(f"{top}\n\n{code}".strip("\n"), facts, styled=styled)


def _highlighted(code: str, language: str) -> Any:
    from rich.syntax import Syntax

    safe = "\n".join(map(printable, code.split("\n")))
    return Syntax(safe, language, theme="ansi_dark", background_color="default", word_wrap=True)
