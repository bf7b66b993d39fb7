"""The custom ops: how a call is checked, launched and differentiated."""
