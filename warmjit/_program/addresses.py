"""Tells integers that are addresses of this process from other numbers."""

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
