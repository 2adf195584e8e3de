"""The decorators and the objects that they return, adoption, and precompiling."""
