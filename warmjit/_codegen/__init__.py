"""The compilers. A warm process imports none of this."""
