"""A package, so that `tests.support` is this checkout's and no other."""
