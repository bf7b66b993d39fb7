"""From a core's instructions to its timeline: room for tiles, dependencies and the schedule."""
