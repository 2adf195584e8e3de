"""Types, and numba's rules for scalars, shared by the specializer and the kernel front end."""
