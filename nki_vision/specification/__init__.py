"""What an operator is, and how a call of one is checked and run on NumPy arrays."""
