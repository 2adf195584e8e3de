"""Keys, entries and their files. Knows no compiler and no device."""
