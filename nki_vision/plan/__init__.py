"""Host maths: geometry, tap tables and tiling. Plans are immutable and cached."""
