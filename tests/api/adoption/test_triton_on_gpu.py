"""Triton programs on a real GPU, restored from a bundle at another path."""

import importlib.util
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support.project import ROOT
from support.triton_programs import Site, damage

from warmjit._cache import entry_file

pytestmark = [
    pytest.mark.long,
    pytest.mark.skipif(
        not all(map(importlib.util.find_spec, ["torch", "triton"])),
        reason="needs PyTorch and Triton",
    ),
]


def run_counting(site):
    """Run the program. Its `assembled` counts the runs of ptxas, in any process, adopted or not."""
    triton = Path(importlib.util.find_spec("triton").origin).parent
    wrapper, log = site.folder / "ptxas", site.folder / "ptxas.log"
    wrapper.write_text(
        f'#!/bin/sh\necho "$@" >>"{log}"\nexec "{triton}/backends/nvidia/bin/ptxas" "$@"\n'
    )
    wrapper.chmod(0o755)
    log.write_text("")
    run = site.run(
        TRITON_PTXAS_PATH=str(wrapper),
        TORCHINDUCTOR_CACHE_DIR=str(site.folder / "inductor"),
        TORCHINDUCTOR_COMPILE_THREADS="2",
        WAIT_FOR_WORKERS="1",
    )
    run.assembled = log.read_text().count("--gpu-name")
    return run


def kernels_in(site):
    return [p for p in site.entries() if "cubin" in entry_file.decode(p.read_bytes()).artifacts]


def cold_restored_and_damaged(folder, script):
    """Run a program cold, and then twice from its bundle: as it is, and with damaged kernels."""
    program = (ROOT / "benchmarks/speed" / script).read_text()
    first, *others = (Site(folder / name, program) for name in ("first", "restored", "damaged"))
    cold = run_counting(first)
    assert 0 < cold.assembled == len(kernels_in(first)), first.command("ls") + cold.stderr[-800:]
    first.command("export", "--last-run", folder / "bundle")
    for site in others:
        site.command("import", folder / "bundle")
        assert len(site.entries()) == len(first.entries()), first.command("stats")
    for path in kernels_in(others[1]):
        damage(path)
    with ThreadPoolExecutor() as pool:
        restored, damaged = pool.map(run_counting, others)
    assert restored.assembled == 0, others[0].command("explain")
    assert others[0].command("stats", "--json")["runs"][0]["compiles"] == 0
    assert damaged.assembled > 0
    assert "its checksum does not match" in others[1].command("explain")
    return cold, restored


def test_a_tuned_program_neither_compiles_nor_tunes_again(real_gpu, tmp_path):
    cold, restored = cold_restored_and_damaged(tmp_path, "triton_tuned.py")
    assert (cold.assembled, cold.has_tuned, restored.has_tuned) == (3, True, False)


def test_torch_compile_compiles_no_kernel_again_and_keeps_its_launcher(real_gpu, tmp_path):
    for run in cold_restored_and_damaged(tmp_path, "triton_inductor.py"):
        assert run.counters.get("triton_bundler_save_static_autotuner"), run.counters
