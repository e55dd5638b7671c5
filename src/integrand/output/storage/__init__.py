"""A posterior as one file of plain records and arrays. docs/internals/saved-fits.md describes the format.

The words in the file are a promise to later releases, whatever the classes and their fields come to be called.
"""

from .reading import read
from .writing import save

__all__ = ["read", "save"]
