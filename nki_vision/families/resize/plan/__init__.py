"""Plans for every operator that applies a table of taps along each axis."""
