"""Programs that call a C function, which can be another one in each run."""

import math
import textwrap

#: `NAME` is the function that a run calls, and it is in no key.
PRELUDE = """
    import ctypes, os, warnings
    warnings.filterwarnings("ignore", "First-class function")
    NAME = os.environ.get("CALLED", "sinh")
    UNARY = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)

    def address(name=NAME):
        return ctypes.cast(ctypes.CDLL("libm.so.6")[name], ctypes.c_void_p).value

    def from_ctypes(name=NAME):
        function = ctypes.CDLL("libm.so.6")[name]
        function.argtypes, function.restype = [ctypes.c_double], ctypes.c_double
        return function

    def from_cffi(name=NAME):
        import cffi
        return cffi.FFI().cast("double(*)(double)", address(name))

    def from_protocol(name=NAME):
        import numba
        class Wrapper(numba.types.WrapperAddressProtocol):
            def __wrapper_address__(self): return address(name)
            def signature(self): return numba.f8(numba.f8)
        return Wrapper()

    def from_cfunc(name=NAME, package="numba"):
        inner = from_ctypes(name)
        return __import__(package).cfunc("f8(f8)")(lambda v: inner(v))

    # It calls the function at an address, as the driver of an ODE solver does.
    call_at = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p, ctypes.c_double)(
        lambda at, v: UNARY(at)(v)
    )
    """
SINH, COSH, TANH = math.sinh(0.5), math.cosh(0.5), math.tanh(0.5)


def write(project, *parts):
    project.write(main="".join(map(textwrap.dedent, (PRELUDE, *parts))))


def twice(project, forked):
    """Run with one function, and then with another in its place."""
    return forked(project.folder), forked(project.folder, CALLED="cosh")
