"""One module for each parser. Each has three functions:

- `seeds()` gives valid inputs.
- `mutate(data, random)` changes an input in a way that respects its format.
- `check(data)` runs the parser, and raises if it does anything that it should not.
"""

from importlib import import_module

NAMES = ("frames", "messages", "rules", "atom", "sas", "claims")


def load(name):
    return import_module(f"{__name__}.{name}")
