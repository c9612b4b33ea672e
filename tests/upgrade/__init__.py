"""The last release stores one of everything, and this checkout goes on with it.

These tests use only documented commands and imports, in real processes, and read no queue or
collection themselves. A change of stored format passes if it still reads the old one.
"""
