"""A small RT-DETR with random weights: a training pass with and without the kernels.

python examples/rt_detr.py
"""

import os

import torch
from torch import Tensor, nn
from transformers import RTDetrConfig, RTDetrForObjectDetection, RTDetrResNetConfig

import nki_vision.torch as nvt


def small_rt_detr() -> nn.Module:
    backbone = RTDetrResNetConfig(
        embedding_size=16, hidden_sizes=[16, 32, 48, 64], depths=[1, 1, 1, 1], out_indices=[2, 3, 4]
    )
    config = RTDetrConfig(
        backbone_config=backbone,
        encoder_in_channels=[32, 48, 64],
        encoder_hidden_dim=32,
        encoder_ffn_dim=64,
        decoder_in_channels=[32, 32, 32],
        d_model=32,
        decoder_ffn_dim=64,
        decoder_attention_heads=4,
        decoder_layers=2,
        num_queries=30,
        num_labels=5,
    )
    model = RTDetrForObjectDetection(config)
    # The library starts many weights at or near zero, where attention would barely move a result.
    for layer in model.modules():
        if isinstance(layer, (nn.Linear, nn.Conv2d)):
            nn.init.xavier_normal_(layer.weight)
    return model.train()


def run(model: nn.Module, images: Tensor) -> dict[str, Tensor]:
    """The detections, and the gradients of a loss on them."""
    images = images.clone().requires_grad_()
    model.zero_grad()
    found = model(images)
    (found.logits.sigmoid().mean() + found.pred_boxes.square().mean()).backward()
    gradients = [each.grad.flatten() for each in model.parameters() if each.grad is not None]
    return {
        "logits": found.logits.detach(),
        "boxes": found.pred_boxes.detach(),
        "input gradient": images.grad,
        "weight gradient": torch.cat(gradients),
    }


def main() -> None:
    os.environ.setdefault("NKI_VISION_BACKEND", "emulator")  # for CPU tensors on a Neuron host
    torch.manual_seed(0)
    model, images = small_rt_detr(), torch.randn(2, 3, 96, 128)
    stock = run(model, images)
    ours = run(nvt.accelerate(model), images)

    print(nvt.report(model))
    for name, want in stock.items():
        error = (ours[name] - want).abs().max() / want.abs().max()
        print(f"{name} differs from stock PyTorch by {error:.1e} of its largest value")


if __name__ == "__main__":
    main()
