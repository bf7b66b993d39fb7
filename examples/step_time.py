"""Time a step of the U-Net on your device, accelerated and then restored.

python examples/step_time.py --device xla
python examples/step_time.py --device neuron --inference
"""

import argparse
import statistics
import time
from collections.abc import Callable

import torch
from unet import UNet, set_up

import nki_vision.torch as nvt

WARM_UP_STEPS = 3  # the first compiles, and a lazy graph changes again once gradients exist


def make_step(
    model: torch.nn.Module, images: torch.Tensor, end_step: Callable[[], None]
) -> Callable[[], float]:
    """A step that returns only when the device has finished it."""
    weight = next(model.parameters())

    def step() -> float:
        model.zero_grad()
        with torch.set_grad_enabled(model.training):
            last = model(images).square().mean()
        if model.training:
            last.backward()
            last = weight.grad.sum()  # The first layer's gradient is the last to be computed.
        end_step()
        return last.item()

    return step


def median_ms(step: Callable[[], float], steps: int) -> float:
    times = []
    for _ in range(WARM_UP_STEPS + steps):
        start = time.perf_counter()
        step()
        times.append(time.perf_counter() - start)
    return 1e3 * statistics.median(times[WARM_UP_STEPS:])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", choices=("cpu", "xla", "neuron"), default="cpu")
    parser.add_argument("--inference", action="store_true", help="time forward alone")
    parser.add_argument("--size", type=int, default=128, help="the images' side, in pixels")
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--steps", type=int, default=20)
    args = parser.parse_args()
    if min(args.batch, args.steps) < 1 or args.size < 4 or args.size % 4:
        parser.error("--batch and --steps must be positive, and --size a positive multiple of 4")
    device, end_step = set_up(args.device)

    model = UNet(width=32).train(not args.inference).to(device)
    step = make_step(model, torch.randn(args.batch, 1, args.size, args.size).to(device), end_step)

    nvt.accelerate(model)
    ours_ms = median_ms(step, args.steps)
    print(nvt.report(model))
    print(f"accelerated  {ours_ms:9.2f} ms a step", flush=True)

    nvt.restore(model)
    stock_ms = median_ms(step, args.steps)
    print(f"restored     {stock_ms:9.2f} ms a step")
    print(f"speed-up     {stock_ms / ours_ms:9.2f} x, in the median of {args.steps} steps")
    if device.type == "cpu":
        print("On the CPU the kernels run on an emulator, so this says nothing about a chip.")


if __name__ == "__main__":
    main()
