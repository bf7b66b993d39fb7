"""Nearest and its gradient on a long axis: the strided steps of one period, in every period."""

import numpy as np

from nki_vision.families.resize.plan.jobs import PlannedStage
from nki_vision.families.resize.plan.periodic.problem import SegmentMethod
from nki_vision.families.resize.plan.strided.steps import AxisGroups, StridedStage
from nki_vision.families.resize.plan.taps.table import Taps
from nki_vision.hardware import FLOAT32, MAX_FREE_STRIDE


class SegmentCopies(SegmentMethod):
    longest = MAX_FREE_STRIDE

    def build(self) -> None:
        first, count = self.weights.first, self.weights.end - self.weights.first
        ones = np.arange(count.max(initial=1)) < count[:, None]
        self._groups = AxisGroups(
            Taps(self.window, first - self.start, count, ones.astype(FLOAT32))
        )

    def stage(self, periods: int, partitions: int) -> PlannedStage:
        problem, dtype = self.problem, self.problem.src_dtype
        shape, pitch = (
            (periods, self.window, problem.inner),
            self.stretch.period.inputs * problem.inner,
        )
        return StridedStage(problem, shape, {1: self._groups}, dtype, dtype, pitch=pitch)
