"""The hooks that PyInstaller runs before it searches for a module."""
