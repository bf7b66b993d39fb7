"""The last argument of every kernel."""

from dataclasses import dataclass

import nki.language as nl


@dataclass(frozen=True)
class Launch(nl.NKIObject):
    """`program` is the record that the kernel walks.

    `digest` covers the program and the source of all kernels. One stack's graph cache keys on a
    kernel's arguments but not on its source, and would run the old binary after an upgrade.
    """

    digest: str
    program: nl.NKIObject

    def __repr__(self) -> str:
        # torch-neuronx takes the text of every constant at every eager call.
        return self.digest
