"""Times warm starts, calls and launches, each as a ratio to a baseline from the same run.

The exit status is 1 if a bar that could be measured is missed.
"""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import calls
import edits
import frozen
import growth
import launches
import machine
import on_vulkan
import pipelines
import processes
import remote_hits
import round_trips
import triton_starts
import tuning
from results import Skipped

# Each part takes the number of rounds and a scratch folder, and yields a `Row` or a `Skipped` for
# each measurement. Processes come before launches, because other processes start faster while this
# one holds the GPU.
PARTS = {
    "cpu-start": processes.cpu_start,
    "functions": processes.further_functions,
    "remote-hits": remote_hits.remote_hits,
    "edit-caller": edits.caller,
    "edit-arrays": edits.arrays,
    "linked-code": edits.linked_code,
    "call": calls.one_call,
    "code": calls.specialized_code,
    "winners": tuning.winners,
    "background": tuning.background,
    "frozen": frozen.frozen,
    "gpu-start": processes.gpu_start,
    "triton": triton_starts.starts,
    "gpu-tuning": tuning.against_triton,
    "tuned-call": tuning.calls,
    "launch": launches.launches,
    "round-trip": round_trips.round_trips,
    "vulkan-launch": on_vulkan.launches,
    "pipelines": pipelines.pipelines,
    "growth": growth.growth,
}
COLUMNS = "{:<32}{:>12}  {:<22}{:>10}{:>8}  {:<16}{:>6}  {:<7}{}"


def show(row):
    """Return the line of the table for the summary of one `Row`."""
    sign, digits = ("+", 1) if row["is_difference"] else ("", 2)

    def figure(value):
        return f"{value:{sign}.{digits}f}"

    ours, base = (f"{row['figures'][n]:.4g} {row['unit']}" for n in ("warmjit", row["against"]))
    return COLUMNS.format(
        row["measure"],
        ours,
        row["against"],
        base,
        figure(row["value"]),
        " to ".join(map(figure, row["quartiles"])),
        figure(row["bar"]),
        "met" if row["met"] else "MISSED",
        ", ".join(f"{name} {figure(value)}" for name, value in row["peers"].items()),
    )


def main():
    """Run the chosen parts, print and save their results, and return the exit status."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15, help="more for the shorter measures")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--json", type=Path, default=Path("speed.json"), help="where to write it")
    options = parser.parse_args()
    if options.rounds < 2:
        parser.error("a spread needs --rounds of 2 or more")
    if options.json.is_dir() or not os.access(options.json.parent, os.W_OK):
        parser.error(f"cannot write {options.json}: give --json a file in a folder that exists")

    report = {"machine": machine.description(), "rows": [], "skipped": []}
    print(", ".join(f"{name}: {value}" for name, value in report["machine"].items()))
    titles = ("", "warmjit", "against", "", "ratio", "quartiles", "bar", "", "peers")
    print(COLUMNS.format(*titles), flush=True)
    for part in (PARTS[name] for name in PARTS if name in options.only):
        with tempfile.TemporaryDirectory() as folder:
            os.environ["WARMJIT_CACHE_DIR"] = os.path.join(folder, "cache")
            for result in part(options.rounds, Path(folder)):
                if isinstance(result, Skipped):
                    report["skipped"].append(result._asdict())
                    print(f"Skipping {result.what}: {result.why}.", flush=True)
                else:
                    report["rows"].append(result.summary())
                    print(show(report["rows"][-1]), flush=True)
        options.json.write_text(json.dumps(report, indent=1))
    return int(not all(row["met"] for row in report["rows"]))


sys.exit(main())
