"""Formats counts, sizes and long text for reports."""


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, as in "1 hit" or "1,200 hits"."""
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"


def short(text: str, most: int = 48) -> str:
    """Return `text` cut to at most `most` characters, ending in "..." if it was cut."""
    return text if len(text) <= most else text[: most - 3] + "..."


def size_text(size: float) -> str:
    """Return a number of bytes in decimal units, as in "512 B" or "1.5 MB"."""
    for unit in ("B", "kB", "MB", "GB"):
        if size < 999.95:  # Anything more would be rounded to 1000.0.
            return f"{size:.0f} B" if unit == "B" else f"{size:.1f} {unit}"
        size /= 1000
    return f"{size:.1f} TB"
