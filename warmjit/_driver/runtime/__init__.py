"""Arguments, memory, launches and their order, on any kind of GPU. Knows no compiler."""
