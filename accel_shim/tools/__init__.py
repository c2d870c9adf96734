"""The tools. They only read the records."""
