"""What ran and where, and what it would cost."""
