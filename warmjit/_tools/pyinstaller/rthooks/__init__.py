"""The scripts that a frozen program runs before its own. `rthooks.dat` lists them."""
