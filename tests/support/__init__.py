"""Data, comparisons and fakes that the tests share."""
