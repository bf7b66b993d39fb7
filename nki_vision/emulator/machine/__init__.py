"""A core's state: its memories, the tensors over them, and the instructions issued so far."""
