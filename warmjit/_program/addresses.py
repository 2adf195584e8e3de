"""Recognizes the values that are addresses of this process."""

from warmjit._program import library

# Shared libraries and mapped memory lie in this range, and few numbers of other kinds do.
_LOWEST, _HIGHEST = 2**44, 2**48


def is_address(number: int) -> bool:
    if not _LOWEST <= number < _HIGHEST:
        return False
    try:
        with open("/proc/self/maps", "rb") as file:
            for line in file:
                span, access = line.split(None, 2)[:2]
                start, end = (int(text, 16) for text in span.split(b"-"))
                if start <= number < end:
                    return access.startswith(b"r")
    except OSError:
        pass
    return False


def is_pointer(value: object) -> bool:
    """Whether `value` is one of the pointers or foreign functions of ctypes, cffi or numba."""
    kind = type(value)
    names = {cls.__name__ for cls in kind.__mro__ if "ctypes" in cls.__module__}
    from_ctypes = not names.isdisjoint(["CFuncPtr", "_Pointer", "c_void_p", "CDLL"])
    from_cffi = kind.__module__.lstrip("_").startswith("cffi")
    return from_ctypes or from_cffi or library.is_numba_class(kind, "CFunc")
