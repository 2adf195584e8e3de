"""Python source and constants in, specialized Python source out, for every target."""
