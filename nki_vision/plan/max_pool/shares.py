"""Schedules written out as each core's share: its groups in the order in which they run."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from math import prod
from typing import NamedTuple

import numpy as np

from nki_vision.hardware import UINT8
from nki_vision.plan.common.records import max_pool as records
from nki_vision.plan.common.transfers import run_length
from nki_vision.plan.max_pool.groups import GroupWriter
from nki_vision.plan.max_pool.passes import Kind
from nki_vision.plan.max_pool.schedules import Schedule
from nki_vision.plan.max_pool.work import peak_bytes


class _Written(NamedTuple):
    """A set's group, and where its tiles are divided between the cores."""

    kind: Kind
    group: records.Group
    bounds: tuple[int, ...]


class Layout:
    """The groups of every schedule, with their masks and origins laid out one after another.

    For RECORD the masks share the result "winners". A gradient keeps each pass's in scratch.
    """

    def __init__(self, kind: Kind, schedules: Sequence[Schedule]) -> None:
        self.winners_size = 0
        self._origins: list[np.ndarray] = []
        self._tensors: dict[str, records.Buffer] = {}
        self._groups = [self._write(kind, schedule) for schedule in schedules]
        self.peak_bytes = max(peak_bytes(each.group) for some in self._groups for each in some)

    def _write(self, kind: Kind, schedule: Schedule) -> list[_Written]:
        pooling: list[_Written] = []
        scattering: list[_Written] = []
        for tiling in schedule.tilings:
            winners = "winners" if kind is Kind.RECORD else f"winners{len(self._tensors)}"
            start, written = self.winners_size * (kind is Kind.RECORD), []
            for some in tiling.sets:
                for job, *_ in tiling.timings:
                    writer = GroupWriter(job, some, winners, start, sum(map(len, self._origins)))
                    if group := writer.group():
                        written.append(_Written(job.method.kind, group, some.bounds))
                    self._origins.append(writer.origins)
                    self._tensors |= writer.tensors
                start = writer.winners_end
            self.winners_size = start
            self._tensors[winners] = records.Buffer(winners, start, UINT8.name)
            pooling += [each for each in written if not each.kind.scatters]
            scattering[:0] = [each for each in written if each.kind.scatters]
        return pooling + scattering

    def origins(self) -> np.ndarray | None:
        table = np.concatenate(self._origins).reshape(-1, 1)
        return table if table.size else None

    def shares(self, kind: Kind, cores: int, given: Collection[str]) -> tuple[records.Share, ...]:
        """For a launch of this kind. Any tensor that is not `given` is scratch."""
        shares = []
        for some in self._groups:
            if kind in (Kind.RECORD, Kind.REPLAY):
                some = [each for each in some if each.kind is kind]
            for core in range(cores // len(self._groups)):
                groups = [
                    replace(group, first_tile=bounds[core], end_tile=bounds[core + 1])
                    for _, group, bounds in some
                    if bounds[core] < bounds[core + 1]
                ]
                names = {move.tensor for group in groups for move in group.loads + group.stores}
                scratch = tuple(self._tensors[name] for name in sorted(names - set(given)))
                shares.append(records.Share(scratch, tuple(groups)))
        return tuple(shares)


def dma_runs(group: records.Group) -> int:
    return (group.end_tile - group.first_tile) * sum(
        each.partitions
        * prod(count for _, count in each.hbm_pattern)
        // run_length(each.hbm_pattern, each.sbuf_pattern)
        for move in group.loads + group.stores
        for each in move.transfers
    )
