"""The demo: a resize and select_and_scatter on a real photograph, checked against golden."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from matplotlib.cbook import get_sample_data
from matplotlib.figure import Figure
from matplotlib.image import imread

import nki_vision as nv
from nki_vision import golden, runtime
from nki_vision.bench.real_calls import tolerance

BATCH, CHANNELS = 8, 64
LUMA = (0.299, 0.587, 0.114)


class Checked(NamedTuple):
    result: np.ndarray
    agrees: bool
    report: list[str]


def photograph() -> np.ndarray:
    """The public-domain portrait that matplotlib ships, cut square, as `[1, 3, H, W]` in 0 to 1."""
    pixels = imread(get_sample_data("grace_hopper.jpg", asfileobj=False)) / np.float32(255)
    return np.ascontiguousarray(pixels[: pixels.shape[1]].transpose(2, 0, 1)[None])


def features(image: np.ndarray) -> np.ndarray:
    """A stand-in for a network's first layer: random mixes of the colours, at stride 2.

    The first plane, which the picture shows, is the brightness.
    """
    mixes = np.random.default_rng(0).standard_normal((BATCH, CHANNELS, 3), np.float32)
    mixes[0, 0] = LUMA
    return np.ascontiguousarray(np.einsum("nck,khw->nchw", mixes, image[0, :, ::2, ::2]))


def check(op: Callable[..., Any], *args: np.ndarray, **kwargs: Any) -> Checked:
    """Run `op`, and report its latency and how far it is from golden's function of that name."""
    result, latency = runtime.timed(partial(op, *args, **kwargs), warmup=5, iters=10)
    p99_us = latency.get_latency_percentile(99)
    floor_us = nv.profile(op, *args, target=runtime.current_target().chip.name, **kwargs).floor_us

    wanted = getattr(golden, op.__name__)(*args, **kwargs)
    error = float(np.abs(result - wanted).max() / np.abs(wanted).max())
    allowed = tolerance(result.dtype, max(args[0].shape[2:]))
    agrees = error <= allowed

    shapes = " -> ".join(" x ".join(map(str, array.shape)) for array in (args[-1], result))
    source = "measured p99" if latency.source == "measured" else "modelled, not measured"
    verdict = "matches" if agrees else "DIFFERS"
    report = [
        f"{op.__name__}: {shapes}, {result.dtype}",
        f"  golden   {verdict} (relative error {error:.1e}, allowed {allowed:.1e})",
        f"  latency  {p99_us:.1f} us ({source})",
        f"  floor    {floor_us:.1f} us (latency is {p99_us / floor_us:.2f} x floor)",
    ]
    return Checked(result, agrees, report)


def draw(panels: dict[str, np.ndarray]) -> Figure:
    figure = Figure(figsize=(3.6 * len(panels), 4.2), layout="compressed")
    for index, (title, planes) in enumerate(panels.items()):
        axes = figure.add_subplot(1, len(panels), index + 1)
        if planes.ndim == 3:
            axes.imshow(planes.transpose(1, 2, 0).clip(0, 1))
        else:
            axes.imshow(planes, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        axes.set_title(f"{title}\n{planes.shape[-2]} × {planes.shape[-1]}")
        axes.set_axis_off()
    return figure


def run() -> tuple[list[Checked], Figure]:
    image = photograph()
    resized = check(nv.interpolate, image, size=(224, 224), mode="bicubic", antialias=True)
    operand = features(resized.result)
    # The gradient of half the sum of squares of the pooled values is those values.
    source = golden.max_pool2d(operand, 3, 2, 1)
    routed = check(nv.select_and_scatter, operand, source)

    panels = {
        "input": image[0],
        "interpolate: bicubic, antialiased": resized.result[0],
        "one plane of the operand": operand[0, 0],
        "select_and_scatter: routed gradient": routed.result[0, 0],
    }
    return [resized, routed], draw(panels)
