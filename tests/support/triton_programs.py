"""Programs that use Triton, and a way to run them in real processes."""

import json
import os
from types import SimpleNamespace

from support.project import ROOT, python

#: It compiles for a named target, and needs no GPU. `built` counts Triton's own compiles.
KERNELS = """\
import hashlib, json, os, sys
import triton, triton.language as tl
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

@triton.jit
def double(x, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(x + at, tl.load(x + at) * 2)

built = []
triton.knobs.compilation.listener = lambda cache_hit, **_: built.append(not cache_hit)

def build(n=16):
    source = ASTSource(double, {"x": "*fp32", "N": "constexpr"}, {"N": n})
    return triton.compile(source, target=GPUTarget("cuda", 90, 32))

def digest(kernel):
    return hashlib.sha256(kernel.asm["cubin"]).hexdigest()

def report(result=None):
    counters = getattr(sys.modules.get("warmjit._base.stats"), "counters", dict)()
    counts = [counters.get(name, 0) for name in ("compiles", "disk_hits", "remote_hits")]
    print(json.dumps({"result": result, "built": sum(built), "counts": counts}))
"""


class Site:
    """A folder with a program, and with its own cache, temporary directory and Triton folder."""

    def __init__(self, folder, program):
        self.folder, self.cache = folder, folder / "cache"
        self.temporary, self.own_cache = folder / "tmp", folder / "triton-cache"
        self.temporary.mkdir(parents=True)
        (folder / "kernels.py").write_text(KERNELS)
        (folder / "main.py").write_text(program)

    def python(self, *args, **env):
        env = {
            "WARMJIT_CACHE_DIR": str(self.cache),
            "TMPDIR": str(self.temporary),
            "TRITON_HOME": str(self.folder),
            "TRITON_CACHE_DIR": str(self.own_cache),
            "PYTHONPATH": os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])),
            **env,
        }
        return python(*args, cwd=self.folder, **env)

    def command(self, *args, **env):
        """Run the `warmjit` command, which must succeed, and return its output."""
        done = self.python("-m", "warmjit", *args, **env)
        assert done.returncode == 0, done.stdout[-1000:] + done.stderr[-2500:]
        return json.loads(done.stdout) if "--json" in args else done.stdout

    def run(self, *options, is_adopted=True, **env):
        """Run the program, and return the JSON that it prints last."""
        runner = ["-m", "warmjit", "run", *options] if is_adopted else []
        done = self.python(*runner, "main.py", **env)
        assert done.returncode == 0, done.stderr[-2500:]
        return SimpleNamespace(**json.loads(done.stdout.splitlines()[-1]), stderr=done.stderr)

    def entries(self):
        return sorted(self.cache.rglob("*.entry"))

    def private_folders(self):
        return sorted(self.temporary.glob("warmjit*/triton-*"))


def damage(path):
    """Change one byte in the middle of a file."""
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)
