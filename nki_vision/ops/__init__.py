"""The public operators: check the arguments, choose a plan, launch it."""
