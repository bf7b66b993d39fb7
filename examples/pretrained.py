"""A pretrained Hugging Face model on a photograph, with and without the kernels.

python examples/pretrained.py microsoft/resnet-50
python examples/pretrained.py facebook/dinov2-small --size 280
"""

import argparse
import os
from typing import NamedTuple

import numpy as np
import torch
from matplotlib import cbook
from PIL import Image, ImageOps
from transformers import AutoConfig, AutoModel, AutoModelForImageClassification

import nki_vision.torch as nvt

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class Result(NamedTuple):
    output: torch.Tensor
    input_gradient: torch.Tensor


def photograph(size: int) -> torch.Tensor:
    """Matplotlib's portrait of Grace Hopper, as a batch of one."""
    with cbook.get_sample_data("grace_hopper.jpg") as file:
        pixels = np.asarray(ImageOps.fit(Image.open(file), (size, size))) / 255
    normalised = torch.tensor((pixels - IMAGENET_MEAN) / IMAGENET_STD, dtype=torch.float32)
    return normalised.permute(2, 0, 1)[None].contiguous()


def load(name: str) -> torch.nn.Module:
    classifies = "Classification" in str(AutoConfig.from_pretrained(name).architectures)
    loader = AutoModelForImageClassification if classifies else AutoModel
    return loader.from_pretrained(name).eval().requires_grad_(False)


def run(model: torch.nn.Module, image: torch.Tensor) -> Result:
    """The logits, or else the features, and the gradient of the largest of them."""
    image = image.clone().requires_grad_()
    output = model(image)[0]
    (gradient,) = torch.autograd.grad(output.max(), image)
    return Result(output.detach(), gradient)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", nargs="?", default="microsoft/resnet-50", help="name or folder")
    parser.add_argument("--size", type=int, default=224, help="the photograph's side, in pixels")
    args = parser.parse_args()

    os.environ.setdefault("NKI_VISION_BACKEND", "emulator")  # for CPU tensors on a Neuron host
    model, image = load(args.model), photograph(args.size)
    stock = run(model, image)
    ours = run(nvt.accelerate(model), image)

    print(nvt.report(model))
    for name, got, want in zip(Result._fields, ours, stock):
        error = (got - want).abs().max() / want.abs().max()
        print(f"{name} differs from stock PyTorch by {error:.1e} of its largest value")
    if ours.output.dim() == 2:
        print("top class:", model.config.id2label[int(ours.output.argmax())])


if __name__ == "__main__":
    main()
