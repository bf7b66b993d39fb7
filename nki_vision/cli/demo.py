"""`nki-vision demo`: both kernels on a real photograph, checked against golden."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np

import nki_vision as nv
from nki_vision import golden, runtime
from nki_vision.bench.real_calls import tolerance
from nki_vision.cli.output import FIGURE_ENDINGS, FILE, check_writable, replacing, say
from nki_vision.cli.photo_reading import read
from nki_vision.testing import benchmark

BATCH, CHANNELS = 8, 64
LUMA = (0.299, 0.587, 0.114)


class Checked(NamedTuple):
    result: np.ndarray
    agrees: bool


def photograph() -> np.ndarray:
    """The public-domain portrait that matplotlib ships, cut square, as `[1, 3, H, W]` in 0 to 1."""
    from matplotlib.cbook import get_sample_data  # matplotlib takes half a second to import.

    path = Path(get_sample_data("grace_hopper.jpg", asfileobj=False))
    pixels = np.asarray(read(path).image, np.float32) / 255
    return np.ascontiguousarray(pixels[: pixels.shape[1]].transpose(2, 0, 1)[None])


def features(image: np.ndarray) -> np.ndarray:
    """A stand-in for a network's first layer: random mixes of the colours, at stride 2.

    The first plane, which the picture shows, is the brightness.
    """
    mixes = np.random.default_rng(0).standard_normal((BATCH, CHANNELS, 3), np.float32)
    mixes[0, 0] = LUMA
    return np.ascontiguousarray(np.einsum("nck,khw->nchw", mixes, image[0, :, ::2, ::2]))


def check(op: Callable[..., Any], *args: np.ndarray, **kwargs: Any) -> Checked:
    """Run `op`, and print its latency and how far it is from golden's function of that name."""
    timed = benchmark(warmup=5, iters=10)(op)
    result = timed(*args, **kwargs)
    latency = timed.benchmark_result.nc_latency
    p99_us = latency.get_latency_percentile(99)
    floor_us = nv.profile(op, *args, target=runtime.current_target().chip.name, **kwargs).floor_us

    wanted = getattr(golden, op.__name__)(*args, **kwargs)
    error = float(np.abs(result - wanted).max() / np.abs(wanted).max())
    allowed = tolerance(result.dtype, max(args[0].shape[2:]))
    agrees = error <= allowed

    shapes = " -> ".join(" x ".join(map(str, array.shape)) for array in (args[-1], result))
    source = "measured p99" if latency.source == "measured" else "modelled, not measured"
    verdict = "matches" if agrees else "DIFFERS"
    say("")
    say(f"{op.__name__}: {shapes}, {result.dtype}")
    say(f"  golden   {verdict} (relative error {error:.1e}, allowed {allowed:.1e})")
    say(f"  latency  {p99_us:.1f} us ({source})")
    say(f"  floor    {floor_us:.1f} us (latency is {p99_us / floor_us:.2f} x floor)")
    return Checked(result, agrees)


def draw(panels: dict[str, np.ndarray], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(3.6 * len(panels), 4.2), layout="compressed")
    for index, (title, planes) in enumerate(panels.items()):
        axes = figure.add_subplot(1, len(panels), index + 1)
        if planes.ndim == 3:
            axes.imshow(planes.transpose(1, 2, 0).clip(0, 1))
        else:
            axes.imshow(planes, cmap="gray", vmin=0, vmax=1, interpolation="nearest")
        axes.set_title(f"{title}\n{planes.shape[-2]} × {planes.shape[-1]}")
        axes.set_axis_off()
    with replacing(path) as draft:
        figure.savefig(draft, dpi=110, bbox_inches="tight")


@click.command()
@click.option(
    "-o", "--output", type=FILE, default="demo.png", show_default=True, help="The picture to save."
)
def demo(output: Path) -> None:
    """Run both kernels on a photograph, and check them against golden."""
    check_writable(output, FIGURE_ENDINGS)
    target = runtime.current_target()
    say(f"backend: {runtime.current_backend()}, target: {target.chip.name}, cores: {target.cores}")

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
    draw(panels, output)
    say("")
    say(f"picture: {output.absolute()}")
    if not (resized.agrees and routed.agrees):
        raise click.ClickException(
            "a kernel differs from golden; please report it, with what `nki-vision doctor` prints."
        )
