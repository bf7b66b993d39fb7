"""Tables of taps, and how an axis is cut into blocks of outputs."""
