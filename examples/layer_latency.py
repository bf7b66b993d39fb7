"""Modelled latency against floor for each pooling and resize layer of the U-Net.

python examples/layer_latency.py --target trn2
"""

import argparse

import torch
from unet import UNet

import nki_vision.torch as nvt


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--target", choices=("trn1", "inf2", "trn2", "trn3"), default="trn1")
    args = parser.parse_args()

    # Meta tensors have shapes and no data, so nothing is computed.
    with torch.device("meta"):
        model, images = UNet(width=32), torch.empty(8, 1, 128, 128)
    print(f"Modelled for {args.target}, not measured:")
    print(nvt.profile_layers(model, images, target=args.target, backward=True))


if __name__ == "__main__":
    main()
