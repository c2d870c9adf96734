"""How application code comes to import a stand-in under the real package's name, and no one else does."""
