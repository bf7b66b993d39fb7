"""The kernels of grid_sample, deformable attention and convolution, and roi_align.

Every tensor is 2-D, and the program's layouts say what lies where. Coordinates, weights and sums
are float32, and a result is rounded once. A sample with a coordinate that is out of the program's
reach, or NaN, is NaN in all channels, gets NaN for its own gradients and adds nothing to the
image's. Backward returns the gradients that the program needs, in the order of the arguments, and
takes None for a tensor that those do not depend on. grid_sample has no weights, and a single level
of roi_align no `levels`.
"""

import nki
import nki.language as nl

from nki_vision.families.sample.kernels.backward import backward
from nki_vision.families.sample.kernels.forward import forward
from nki_vision.families.sample.kernels.preparation import Points, start_preparing
from nki_vision.families.sample.kernels.records import SampleProgram
from nki_vision.families.sample.kernels.rois import Boxes
from nki_vision.families.sample.kernels.splat import splat
from nki_vision.families.sample.kernels.transfers import Stored
from nki_vision.kernels.launch import Launch


@nki.jit
def sample(
    x_hbm: nl.NkiTensor, points_hbm: nl.NkiTensor, weights_hbm: nl.NkiTensor, launch: Launch
) -> nl.NkiTensor:
    return _forward(x_hbm, Points(points_hbm, weights_hbm), launch.program)


@nki.jit
def sample_backward(
    dy_hbm: nl.NkiTensor,
    x_hbm: nl.NkiTensor,
    points_hbm: nl.NkiTensor,
    weights_hbm: nl.NkiTensor,
    launch: Launch,
) -> tuple:
    return _backward(dy_hbm, x_hbm, Points(points_hbm, weights_hbm), launch.program)


@nki.jit
def roi_align(
    x_hbm: nl.NkiTensor,
    boxes_hbm: nl.NkiTensor,
    levels_hbm: nl.NkiTensor,
    bins_hbm: nl.NkiTensor,
    launch: Launch,
) -> nl.NkiTensor:
    return _forward(x_hbm, Boxes(boxes_hbm, levels_hbm, bins_hbm, ()), launch.program)


@nki.jit
def roi_align_backward(
    dy_hbm: nl.NkiTensor,
    boxes_hbm: nl.NkiTensor,
    levels_hbm: nl.NkiTensor,
    bins_hbm: nl.NkiTensor,
    launch: Launch,
) -> tuple:
    return _backward(dy_hbm, None, Boxes(boxes_hbm, levels_hbm, bins_hbm, ()), launch.program)


def _forward(x_hbm: nl.NkiTensor, points: nl.NKIObject, program: SampleProgram) -> nl.NkiTensor:
    y_hbm = nl.ndarray(program.result_shape, x_hbm.dtype, buffer=nl.shared_hbm)
    y, share = Stored(y_hbm, program.result, program), program.shares[nl.program_id(0)]
    for job in share.jobs:
        forward(y, x_hbm, start_preparing(points, program, job))
    return y_hbm


def _backward(
    dy_hbm: nl.NkiTensor, x_hbm: nl.NkiTensor, points: nl.NKIObject, program: SampleProgram
) -> tuple:
    needs, dx_hbm, results = program.needs, None, []
    if needs.image:
        dx_hbm = nl.ndarray(program.image_shape, dy_hbm.dtype, buffer=nl.shared_hbm)
    gradients = Points(
        _like(points.coordinates_hbm) if needs.coordinates else None,
        _like(points.attention_hbm) if needs.attention else None,
    )
    dy, share = Stored(dy_hbm, program.result, program), program.shares[nl.program_id(0)]
    for job in share.jobs:
        backward(dx_hbm, gradients, dy, x_hbm, start_preparing(points, program, job))
    for job in share.splats:
        grid = Stored(points.coordinates_hbm, program.coordinates, program)
        splat(Stored(dx_hbm, program.levels[0].layout, program), dy, grid, program, job)
    for gradient_hbm in (dx_hbm, gradients.coordinates_hbm, gradients.attention_hbm):
        if gradient_hbm != None:
            results.append(gradient_hbm)
    return tuple(results)


def _like(argument_hbm: nl.NkiTensor) -> nl.NkiTensor:
    return nl.ndarray(argument_hbm.shape, argument_hbm.dtype, buffer=nl.shared_hbm)
