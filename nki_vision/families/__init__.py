"""A folder for each family of operators: its functions, its `plan/` and its `kernels/`."""
