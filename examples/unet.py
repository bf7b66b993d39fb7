"""Train a small U-Net to find discs in noise, with stock PyTorch and then with the kernels.

python examples/unet.py
torchrun --standalone --nproc-per-node 2 examples/unet.py --device neuron
"""

import argparse
import os
from collections.abc import Callable

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn

import nki_vision.torch as nvt


def block(channels_in: int, channels_out: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(channels_in, channels_out, 3, padding=1),
        nn.GroupNorm(2, channels_out),
        nn.ReLU(inplace=True),
    )


class UNet(nn.Module):
    """Pools and resizes both ways that real models do: by a module, and by a function."""

    def __init__(self, width: int = 8) -> None:
        super().__init__()
        self.down1, self.down2 = block(1, width), block(width, 2 * width)
        self.bottom = block(2 * width, 2 * width)
        self.up2, self.up1 = block(4 * width, width), block(2 * width, width)
        self.pool = nn.MaxPool2d(3, stride=2, padding=1)
        self.upsample = nn.Upsample(scale_factor=2)
        self.head = nn.Conv2d(width, 1, 1)

    def forward(self, image: Tensor) -> Tensor:
        full = self.down1(image)
        half = self.down2(self.pool(full))
        x = self.bottom(F.max_pool2d(half, 2))
        x = self.up2(torch.cat([half, self.upsample(x)], dim=1))
        x = F.interpolate(x, size=full.shape[2:], mode="bilinear")
        return self.head(self.up1(torch.cat([full, x], dim=1)))


def discs(generator: torch.Generator, batch: int = 4, side: int = 32) -> tuple[Tensor, Tensor]:
    """Noisy images of one disc each, and their masks."""
    y, x, radius = torch.rand(3, batch, 1, 1, 1, generator=generator)
    grid = torch.linspace(0, 1, side)
    masks = (torch.hypot(grid[:, None] - y, grid - x) < 0.2 + 0.2 * radius).float()
    return masks + 0.5 * torch.randn(masks.shape, generator=generator), masks


def train(
    model: nn.Module, steps: int, device: torch.device, end_step: Callable[[], None]
) -> list[float]:
    model = model.to(device)
    if dist.is_initialized():
        lazy = device.type == "xla"
        model = nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=lazy)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1, momentum=0.9)
    generator = torch.Generator().manual_seed(int(os.environ.get("RANK", 0)))
    losses = []
    for _ in range(steps):
        images, masks = (each.to(device) for each in discs(generator))
        optimizer.zero_grad()
        loss = F.binary_cross_entropy_with_logits(model(images), masks)
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
        end_step()
    return torch.stack(losses).tolist()


def set_up(kind: str) -> tuple[torch.device, Callable[[], None]]:
    """The device, and what ends a step on it. Under torchrun, join the other workers first."""
    if kind == "cpu":  # On a Neuron host, CPU tensors would otherwise stay on PyTorch.
        os.environ.setdefault("NKI_VISION_BACKEND", "emulator")
    if kind == "xla":
        import torch_xla
        import torch_xla.distributed.xla_backend
    if "RANK" in os.environ:
        dist.init_process_group("gloo" if kind == "cpu" else kind)
    if kind == "xla":
        return torch_xla.device(), torch_xla.sync
    return torch.device(kind), lambda: None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=("cpu", "xla", "neuron"), default="cpu")
    parser.add_argument("--steps", type=int, default=20)
    args = parser.parse_args()
    device, end_step = set_up(args.device)

    torch.manual_seed(0)
    stock = train(UNet(), args.steps, device, end_step)
    torch.manual_seed(0)
    model = nvt.accelerate(UNet())
    ours = train(model, args.steps, device, end_step)

    if int(os.environ.get("RANK", 0)) == 0:
        for step, (want, got) in enumerate(zip(stock, ours), start=1):
            print(f"step {step:3}  stock loss {want:.6f}  nki_vision loss {got:.6f}")
        print(nvt.report(model))
    if dist.is_initialized():
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
