"""Shapes that are not among the workloads, so that tuning for the list alone would show.

python -m perf.unlisted      # from the checkout's root: their modelled latency on trn1, in us
"""

from nki_vision.bench.results import gather
from nki_vision.bench.workloads import Workload
from nki_vision.cli.bench import show
from tests.support.layouts import DATA_FORMATS, FIRST, LAST


def both_ways(name, op, shape, dtype="float32", layouts=DATA_FORMATS, **kwargs):
    """A call in each layout, forward and, unless it is uint8, backward."""
    directions = ("forward",) if dtype == "uint8" else ("forward", "backward")
    return [
        Workload(f"{name}-{layout}-{direction}", op, shape, dtype, layout, direction, kwargs)
        for layout in layouts
        for direction in directions
    ]


def _pool(name, shape, kernel_size, stride, padding=0, ceil_mode=False):
    kwargs = {"kernel_size": kernel_size, "stride": stride, "padding": padding}
    return both_ways(name, f"max_pool{len(shape) - 2}d", shape, **kwargs, ceil_mode=ceil_mode)


POOLS = [
    *_pool("alexnet_1", (16, 96, 55, 55), 3, 2),
    *_pool("alexnet_3", (32, 256, 13, 13), 3, 2),
    *_pool("lenet", (256, 6, 28, 28), 2, 2),
    *_pool("inception_stem", (4, 64, 147, 147), 3, 2),
    *_pool("googlenet", (8, 480, 28, 28), 3, 2, ceil_mode=True),
    *_pool("squeezenet", (1, 96, 109, 109), 3, 2, ceil_mode=True),
    *_pool("detector_stem", (1, 64, 400, 667), 3, 2, 1),
    *_pool("enet", (2, 3, 512, 1024), 2, 2),
    *_pool("unet", (1, 64, 568, 568), 2, 2),
    *_pool("segmentation", (2, 19, 129, 257), 3, 2, 1),
    *_pool("photo_4k", (1, 3, 2160, 3840), 3, 2, 1),
    *_pool("text_line", (16, 130, 8, 201), (2, 2), (2, 1), (0, 1)),
    *_pool("spectrogram", (8, 32, 64, 431), (2, 4), (2, 4)),
    *_pool("waveform", (8, 128, 4000), 4, 4),
    *_pool("ecg", (32, 12, 5000), 3, 2, 1),
    *_pool("long_signal", (1, 3, 1_000_000), 3, 3),
    *_pool("c3d", (2, 64, 16, 56, 56), 2, 2),
    *_pool("i3d", (1, 64, 8, 112, 112), (1, 3, 3), (1, 2, 2), (0, 1, 1)),
    *_pool("resnet_3d", (1, 32, 32, 48, 48), 3, 2, 1),
    *_pool("scan", (1, 4, 128, 128, 128), 2, 2),
]
HARD_POOLS = _pool("wide_overlap", (2, 24, 142, 142), 5, 2, 2)


def _resize(name, shape, size, mode, dtype="float32", **kwargs):
    return both_ways(name, "interpolate", shape, dtype, size=size, mode=mode, **kwargs)


RESIZES = [
    *_resize("primes_up", (2, 19, 97, 131), (211, 173), "bilinear"),
    *_resize("primes_down", (3, 7, 389, 521), (101, 149), "bicubic"),
    *_resize("primes_mixed", (5, 11, 83, 307), (199, 127), "bilinear", align_corners=True),
    *_resize("primes_nearest", (2, 13, 211, 157), (331, 97), "nearest"),
    *_resize("nearly_the_same", (1, 16, 255, 255), (256, 257), "bicubic"),
    *_resize("one_channel", (1, 1, 1021, 1531), (1499, 2003), "bilinear"),
    *_resize("depth_maps", (12, 1, 240, 317), (518, 686), "bicubic"),
    *_resize("masks", (16, 1, 427, 641), (800, 1201), "nearest-exact"),
    *_resize("photo", (1, 3, 1201, 1801), (299, 449), "bicubic", antialias=True),
    *_resize("thumbnails", (8, 3, 375, 499), (97, 127), "lanczos", antialias=True),
    *_resize("position_grid", (1, 1000, 37, 37), (23, 31), "bicubic"),
    *_resize("thousand_up", (2, 1000, 13, 17), (29, 37), "bilinear"),
    *_resize("thousand_one_axis", (1, 1000, 33, 28), (38, 28), "bicubic", antialias=True),
    *_resize("pyramid", (2, 256, 25, 42), (50, 83), "nearest"),
    *_resize("classes", (4, 130, 51, 43), (49, 43), "bilinear"),
    *_resize("area", (4, 67, 113, 89), (31, 47), "area"),
    *_resize("features_1d", (4, 384, 1499), 2311, "linear"),
    *_resize("leads_1d", (64, 12, 5000), 1237, "linear", layouts=[FIRST]),
    *_resize("sensors_1d", (32, 5, 2022), 4460, "linear", layouts=[FIRST]),
    *_resize("frames_1d", (16, 80, 811), 313, "nearest"),
    *_resize("volume", (1, 8, 23, 47, 53), (37, 71, 61), "trilinear"),
    *_resize("volume_nearest", (2, 5, 31, 59, 67), (17, 83, 101), "nearest"),
]
# The kinds that stay further from their floor; docs/resize.md says why.
HARD_RESIZES = [
    *_resize("long_signal", (1, 1, 1_000_000), 1_469_999, "linear", layouts=[FIRST]),
    *_resize("few_rows", (2, 19, 18_483), 21_038, "linear", layouts=[FIRST]),
    *_resize("few_channels", (32, 5, 2022), 4460, "linear", layouts=[LAST]),
    *_resize("tiny_bilinear", (4096, 1, 28, 28), 37, "bilinear", layouts=[FIRST]),
    *_resize("tiny_bicubic", (4096, 1, 28, 28), 37, "bicubic", layouts=[FIRST]),
    *_resize("bytes_to_4k", (1, 3, 1080, 1920), (2160, 3840), "bicubic", "uint8"),
    *_resize("bytes_from_4k", (1, 3, 2160, 3840), 224, "bicubic", "uint8", antialias=True),
    *_resize("volume_16_bit", (1, 8, 47, 97, 101), (71, 131, 83), "trilinear", "bfloat16"),
]


def _traced(name, shape, size, mode="bilinear", layout=FIRST, **kwargs):
    return _resize(name, shape, size, mode, "bfloat16", layouts=[layout], **kwargs)


def _average(name, shape, layout=FIRST, **kwargs):
    op = f"{'adaptive_' * ('output_size' in kwargs)}avg_pool{len(shape) - 2}d"
    return both_ways(name, op, shape, "bfloat16", [layout], **kwargs)


# Other calls of the models whose traced calls are workloads.
MODEL_RESIZES = [
    *_traced("segformer_x2", (2, 768, 64, 64), 128, layout=LAST),
    *_traced("segformer_x8", (2, 256, 16, 16), 128, layout=LAST),
    *_traced("segformer_cities", (1, 19, 256, 256), 1024, layout=LAST),
    *_traced("upernet_pyramid", (8, 512, 6, 6), 16, layout=LAST),
    *_traced("upernet_fpn", (2, 512, 32, 32), 64, layout=LAST),
    *_traced("deeplab_pooling", (8, 256, 1, 1), 65),
    *_traced("deeplab_decoder", (4, 256, 33, 33), 129),
    *_traced("depth_anything_first", (4, 64, 19, 25), (37, 49), align_corners=True),
    *_traced("depth_anything_head", (2, 32, 296, 392), (518, 686), align_corners=True),
    *_traced("dpt_first", (4, 256, 12, 12), 24, layout=LAST, align_corners=True),
    *_traced("dpt_head", (1, 128, 192, 192), 384, layout=LAST, align_corners=True),
    *_traced("dinov2_small", (1, 384, 37, 37), 16, "bicubic", LAST, antialias=True),
    *_traced("sdxl_unet", (2, 1280, 32, 32), 64, "nearest"),
    *_traced("yolov8_first", (16, 576, 20, 20), 40, "nearest"),
    *_traced("detr_first", (100, 128, 25, 42), (50, 84), "nearest"),
    *_traced("unet3d_deep", (1, 512, 8, 8, 8), 16, "trilinear"),
]
MODEL_AVERAGES = [
    *_average("efficientnet_first", (64, 32, 112, 112), output_size=1),
    *_average("efficientnet_late", (64, 672, 14, 14), output_size=1),
    *_average("upernet_psp_3", (8, 768, 16, 16), LAST, output_size=3),
    *_average("upernet_psp_1", (8, 768, 16, 16), LAST, output_size=1),
    *_average("densenet_last", (64, 512, 14, 14), kernel_size=2),
    *_average("inception_17", (32, 768, 17, 17), kernel_size=3, stride=1, padding=1),
    *_average("inception_8", (32, 1280, 8, 8), kernel_size=3, stride=1, padding=1),
    *_average("inception_aux", (32, 768, 17, 17), kernel_size=5, stride=3),
    *_average(
        "poolformer_first",
        (64, 64, 56, 56),
        kernel_size=3,
        stride=1,
        padding=1,
        count_include_pad=False,
    ),
    *_average(
        "poolformer_third",
        (64, 320, 14, 14),
        kernel_size=3,
        stride=1,
        padding=1,
        count_include_pad=False,
    ),
]


def main():
    for some in (POOLS, HARD_POOLS, RESIZES, HARD_RESIZES, MODEL_RESIZES, MODEL_AVERAGES):
        show(gather(some, "trn1", runs=None))


if __name__ == "__main__":
    main()
