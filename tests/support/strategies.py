"""Hypothesis strategies for valid calls. Shapes are channels-first."""

from typing import NamedTuple

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

LINEAR_MODES = {1: "linear", 2: "bilinear", 3: "trilinear"}
NEAREST_MODES = ("nearest", "nearest-exact")
LONGEST = {1: 70, 2: 24, 3: 9}


def examples(count):
    """Settings for a property test that draws the same `count` examples on every run."""
    return settings(
        max_examples=count,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


class Problem(NamedTuple):
    """`op(x, **kwargs)` for an `x` of this shape."""

    op: str
    shape: tuple[int, ...]
    kwargs: dict

    @property
    def rank(self):
        return len(self.shape) - 2 if self.op == "interpolate" else int(self.op[-2])


def label(value):
    """A short test id for a problem, its options or a dtype."""
    if isinstance(value, Problem):
        return f"{value.op}-{'x'.join(map(str, value.shape))}-{label(value.kwargs)}"
    if isinstance(value, dict):
        return ",".join(f"{key}={each}" for key, each in value.items()).replace(" ", "")
    return str(value)


def filters(rank):
    """Every combination of mode, align_corners and antialias that fits `rank`."""
    found = [{"mode": mode} for mode in (*NEAREST_MODES, "area")]
    for corners in (False, True):
        found.append({"mode": LINEAR_MODES[rank], "align_corners": corners})
        if rank == 2:
            found.append({"mode": "bicubic", "align_corners": corners})
            found.append({"mode": "bilinear", "align_corners": corners, "antialias": True})
            found.append({"mode": "bicubic", "align_corners": corners, "antialias": True})
    return [*found, {"mode": "lanczos", "antialias": True}] if rank == 2 else found


def _lengths(draw, rank):
    return tuple(draw(st.integers(1, LONGEST[rank])) for _ in range(rank))


def _leading(draw, batch_optional):
    batch, channels = draw(st.integers(1, 3)), draw(st.sampled_from([3, 1, 2, 5, 19]))
    return (channels,) if batch_optional and draw(st.booleans()) else (batch, channels)


@st.composite
def resizes(draw, modes=None):
    choices = [(rank, each) for rank in (2, 1, 3) for each in filters(rank)]
    rank, kwargs = draw(st.sampled_from([c for c in choices if not modes or c[1]["mode"] in modes]))
    spatial, sizes = _lengths(draw, rank), _lengths(draw, rank)
    if draw(st.booleans()):
        target = {"size": sizes}
    else:
        # A factor that leaves a fraction to floor, so that its inverse is not n / m.
        scales = tuple((m + draw(st.integers(1, 9)) / 10) / n for n, m in zip(spatial, sizes))
        target = {"scale_factor": scales, "recompute_scale_factor": draw(st.booleans())}
    return Problem("interpolate", (*_leading(draw, False), *spatial), {**kwargs, **target})


@st.composite
def _pools(draw, family, max_dilation):
    """A pool whose every window holds a real position, and whose input is as long as one."""
    rank = draw(st.sampled_from([2, 1, 3]))
    axes = []
    for _ in range(rank):
        size, dilation = draw(st.integers(1, 5)), draw(st.integers(1, max_dilation))
        length = dilation * (size - 1) + draw(st.integers(1, LONGEST[rank]))
        stride, padding = draw(st.integers(1, 6)), draw(st.integers(0, size // 2))
        axes.append((length, size, stride, padding, dilation))
    spatial, *options = zip(*axes)
    names = ("kernel_size", "stride", "padding", "dilation")[: 4 if max_dilation > 1 else 3]
    kwargs = {**dict(zip(names, options)), "ceil_mode": draw(st.booleans())}
    return Problem(f"{family}{rank}d", (*_leading(draw, True), *spatial), kwargs)


def max_pools():
    return _pools("max_pool", max_dilation=3)


@st.composite
def avg_pools(draw):
    problem = draw(_pools("avg_pool", max_dilation=1))
    problem.kwargs["count_include_pad"] = draw(st.booleans())
    if problem.rank > 1:
        problem.kwargs["divisor_override"] = draw(st.sampled_from([None, None, 1, 7, -2]))
    return problem


@st.composite
def adaptive_pools(draw):
    rank = draw(st.sampled_from([2, 1, 3]))
    sizes = [None if rank > 1 and draw(st.integers(0, 4)) == 4 else m for m in _lengths(draw, rank)]
    shape = (*_leading(draw, True), *_lengths(draw, rank))
    return Problem(f"adaptive_avg_pool{rank}d", shape, {"output_size": tuple(sizes)})
