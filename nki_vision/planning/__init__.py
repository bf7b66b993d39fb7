"""What the planners of every family share."""
