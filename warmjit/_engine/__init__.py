"""Takes a call from its arguments to code that can run: bind, key, find, compile and load."""
