"""The README's example runs."""

import re

from support.project import ROOT, python


def test_the_example_runs(project):
    (text,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    (project.folder / "readme.py").write_text(text)
    done = python("readme.py", cwd=project.folder)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("[1. 2. 3. 4. 5. 6. 7. 8.]\ndef fir(out, x, w):")
    assert "s += x[i + 2] * w[2]" in done.stdout
