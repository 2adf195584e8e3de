"""A project whose extension of numba is in an installed package."""

import textwrap

from support.extensions import module

MAIN = """
    import cmath, os, sys
    sys.path.insert(0, os.path.abspath("site-packages"))
    import lib
    exec(os.environ.get("SETUP", ""))
    result = jit(lambda: USE)()
    """
OVERLOAD = """
    def helper(): pass
    @overload(helper)
    def _():
        k = choose()
        return lambda: k
    """


def install(project, *bodies, use="lib.helper()"):
    """Put a package with this code into a `site-packages` folder, and write a program for it."""
    folder = project.folder / "site-packages" / "lib"
    folder.mkdir(parents=True, exist_ok=True)
    text = module("import base64, json, math, os, pickle, random, time\n")
    (folder / "__init__.py").write_text(text + "".join(map(textwrap.dedent, bodies)))
    project.write(main=MAIN.replace("USE", use))


def outcomes(project, forked, *setups):
    runs = [forked(project.folder, SETUP=setup) for setup in setups]
    assert [run.warnings for run in runs] == [[]] * len(runs)
    return [(run.result, run.compiles) for run in runs]
