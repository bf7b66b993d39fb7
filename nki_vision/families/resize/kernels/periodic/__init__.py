"""The kernel for one long axis whose taps repeat."""
