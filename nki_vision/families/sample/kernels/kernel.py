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
from nki_vision.families.sample.kernels.records import SampleProgram
from nki_vision.families.sample.kernels.rois import RoiTensors
from nki_vision.families.sample.kernels.samples import SampleTensors
from nki_vision.families.sample.kernels.splat import splat
from nki_vision.kernels.launch import Launch


@nki.jit
def sample(
    x_hbm: nl.NkiTensor, points_hbm: nl.NkiTensor, weights_hbm: nl.NkiTensor, launch: Launch
) -> nl.NkiTensor:
    return _forward(SampleTensors(x_hbm, points_hbm, weights_hbm, None), launch.program)


@nki.jit
def sample_backward(
    dy_hbm: nl.NkiTensor,
    x_hbm: nl.NkiTensor,
    points_hbm: nl.NkiTensor,
    weights_hbm: nl.NkiTensor,
    launch: Launch,
) -> tuple:
    return _backward(dy_hbm, SampleTensors(x_hbm, points_hbm, weights_hbm, None), launch.program)


@nki.jit
def roi_align(
    x_hbm: nl.NkiTensor,
    boxes_hbm: nl.NkiTensor,
    levels_hbm: nl.NkiTensor,
    bins_hbm: nl.NkiTensor,
    launch: Launch,
) -> nl.NkiTensor:
    rois = RoiTensors(boxes_hbm, levels_hbm, bins_hbm)
    return _forward(SampleTensors(x_hbm, None, None, rois), launch.program)


@nki.jit
def roi_align_backward(
    dy_hbm: nl.NkiTensor,
    boxes_hbm: nl.NkiTensor,
    levels_hbm: nl.NkiTensor,
    bins_hbm: nl.NkiTensor,
    launch: Launch,
) -> tuple:
    rois = RoiTensors(boxes_hbm, levels_hbm, bins_hbm)
    return _backward(dy_hbm, SampleTensors(None, None, None, rois), launch.program)


def _forward(operands: SampleTensors, program: SampleProgram) -> nl.NkiTensor:
    result_hbm = _result(program.result_shape, operands.image.dtype)
    share = program.shares[nl.program_id(0)]
    for job in share.jobs:
        forward(result_hbm, operands, program, job)
    return result_hbm


def _backward(dy_hbm: nl.NkiTensor, operands: SampleTensors, program: SampleProgram) -> tuple:
    needs = program.needs
    gradients = SampleTensors(
        _result(program.image_shape, dy_hbm.dtype) if needs.image else None,
        _like(operands.coordinates) if needs.coordinates else None,
        _like(operands.attention) if needs.attention else None,
        None,
    )
    share = program.shares[nl.program_id(0)]
    for job in share.jobs:
        backward(gradients, dy_hbm, operands, program, job)
    for job in share.splats:
        splat(gradients.image, dy_hbm, operands.coordinates, program, job)
    results = []
    for gradient_hbm in (gradients.image, gradients.coordinates, gradients.attention):
        if gradient_hbm != None:
            results.append(gradient_hbm)
    return tuple(results)


def _result(shape: tuple, dtype: object) -> nl.NkiTensor:
    return nl.ndarray(shape, dtype, buffer=nl.shared_hbm)


def _like(argument_hbm: nl.NkiTensor) -> nl.NkiTensor:
    return _result(argument_hbm.shape, argument_hbm.dtype)
