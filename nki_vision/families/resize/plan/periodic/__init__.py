"""One long axis whose taps repeat: the period is planned, and never the whole axis."""
