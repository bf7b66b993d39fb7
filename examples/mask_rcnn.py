"""torchvision's Mask R-CNN with random weights, with and without the kernels.

It runs inference and a training step. It needs torchvision, and downloads nothing:

python examples/mask_rcnn.py --size 320 --boxes 100
"""

import argparse
import copy
import os

import torch
from torch import Tensor, nn
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

import nki_vision.torch as nvt


def mask_rcnn(size: int, boxes: int) -> nn.Module:
    backbone = resnet_fpn_backbone(backbone_name="resnet18", weights=None, trainable_layers=5)
    for level in backbone.fpn.layer_blocks:
        # Untrained features are large, and would saturate every score and mask.
        nn.init.normal_(level[0].weight, std=0.002)
    return MaskRCNN(
        backbone,
        num_classes=3,
        min_size=size,
        rpn_post_nms_top_n_test=boxes,
        # The step then takes them all. A draw would depend on their order, and so on rounding.
        rpn_post_nms_top_n_train=boxes,
        box_detections_per_img=5,
    )


def scene(height: int, width: int) -> tuple[Tensor, dict[str, Tensor]]:
    """Noise with a small object and a large one, which go to different levels of the pyramid."""
    boxes = torch.tensor([[0.1, 0.2, 0.4, 0.5], [0.05, 0.05, 0.95, 0.9]])
    boxes *= torch.tensor([width, height, width, height])
    masks = torch.zeros(len(boxes), height, width, dtype=torch.uint8)
    for mask, (left, top, right, bottom) in zip(masks, boxes.int().tolist()):
        mask[top:bottom, left:right] = torch.ones(bottom - top, right - left).tril()
    target = {"boxes": boxes, "labels": torch.tensor([1, 2]), "masks": masks}
    return torch.rand(3, height, width), target


def run(model: nn.Module, image: Tensor, target: dict[str, Tensor]) -> dict[str, Tensor]:
    torch.manual_seed(1)  # Training draws its anchors at random.
    losses = model.train()([image], [target])
    sum(losses.values()).backward()
    with torch.no_grad():
        (found,) = model.eval()([image])
    return {
        **{name: found[name] for name in ("boxes", "scores", "masks")},
        **{name: loss.detach() for name, loss in losses.items()},
        **{
            f"gradient of {name}": torch.cat(
                [weight.grad.flatten() for weight in part.parameters()]
            )
            for name, part in model.named_children()
            if name != "transform"
        },
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", type=int, default=320, help="the image's height once resized")
    parser.add_argument("--boxes", type=int, default=100, help="how many proposals are pooled")
    args = parser.parse_args()

    os.environ.setdefault("NKI_VISION_BACKEND", "emulator")  # for CPU tensors on a Neuron host
    torch.manual_seed(0)
    model, (image, target) = mask_rcnn(args.size, args.boxes), scene(150, 200)
    accelerated = nvt.accelerate(copy.deepcopy(model))
    stock, ours = run(model, image, target), run(accelerated, image, target)

    print(nvt.report(accelerated))
    for name, want in stock.items():
        error = (ours[name] - want).abs().max() / want.abs().max()
        print(f"{name} differs from stock PyTorch by {error:.1e} of its largest value")


if __name__ == "__main__":
    main()
