"""How the calls of a model or a block reach the ops. It stands on the other three groups."""
