"""Counts, sizes and long cells, as reports write them."""


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def short(text: str, most: int = 48) -> str:
    return text if len(text) <= most else text[: most - 3] + "..."


def size_text(size: float) -> str:
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.95:
            return f"{size:.{unit != 'B':d}f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"
