"""ResNet-18, by He, Zhang, Ren and Sun (2015). Its state has timm's and torchvision's names."""

from __future__ import annotations

import os
from typing import Any

from autograd_lab import nn, ops
from autograd_lab.core.promotion import as_tensor
from autograd_lab.core.tensor import Tensor
from autograd_lab.errors import ShapeError
from autograd_lab.models import hub

WEIGHTS = "timm/resnet18.a1_in1k"


def convolution(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Conv2d:
    """It needs no bias, since the batch norm after it would subtract that again."""
    layer = nn.Conv2d(inputs, outputs, size, stride, padding=size // 2, bias=False)
    nn.init.kaiming_normal(layer.weight, mode="fan_out")
    return layer


class BasicBlock(nn.Module):
    """Two convolutions, whose result is added to the block's input."""

    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        self.conv1, self.bn1 = convolution(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = convolution(outputs, outputs, 3), nn.BatchNorm2d(outputs)
        self.downsample: nn.Module = nn.Identity()
        if stride > 1:  # the input must take the result's shape
            shrink = convolution(inputs, outputs, 1, stride)
            self.downsample = nn.Sequential(shrink, nn.BatchNorm2d(outputs))

    def forward(self, x: Tensor) -> Tensor:
        change = self.bn2(self.conv2(ops.relu(self.bn1(self.conv1(x)))))
        return ops.relu(self.downsample(x) + change)


def stage(inputs: int, outputs: int, stride: int) -> nn.Sequential:
    return nn.Sequential(BasicBlock(inputs, outputs, stride), BasicBlock(outputs, outputs, 1))


class ResNet(nn.Module):
    """Scores images of shape (batch, 3, height, width). For other classes, replace `.fc`.

    The pretrained weights expect pixels from 0 to 1, less `mean` and divided by `std`.
    """

    mean, std = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)  # of red, green and blue in ImageNet

    def __init__(self) -> None:
        self.conv1, self.bn1 = convolution(3, 64, 7, stride=2), nn.BatchNorm2d(64)
        self.layer1 = stage(64, 64, stride=1)
        self.layer2 = stage(64, 128, stride=2)
        self.layer3 = stage(128, 256, stride=2)
        self.layer4 = stage(256, 512, stride=2)
        self.fc = nn.Linear(512, 1000)

    def forward(self, images: Any) -> Any:
        return self.fc(self.features(images))

    def features(self, images: Any) -> Tensor:
        """The 512 numbers for each image that the last layer reads."""
        x = as_tensor(images)
        if x.ndim != 4 or x.shape[1] != 3:
            raise ShapeError(
                f"a ResNet takes images of shape (batch, 3, height, width), not {x.shape}. "
                "For one image with its colours last, write image.transpose(2, 0, 1)[None]."
            )
        x = ops.max_pool2d(ops.relu(self.bn1(self.conv1(x))), 3, stride=2, padding=1)
        return ops.mean(self.layer4(self.layer3(self.layer2(self.layer1(x)))), (2, 3))


def resnet18(pretrained: bool | str | os.PathLike[str] = False) -> ResNet:
    """With `pretrained=True` it has ImageNet's weights, and is in evaluation mode.

    They are downloaded once. `pretrained` may also be a folder, or another name on the hub.

    >>> al.models.resnet18().eval()(np.zeros((1, 3, 32, 32))).shape
    (1, 1000)
    """
    if pretrained is False or pretrained is None:
        return ResNet()
    weights = hub.Files(WEIGHTS if pretrained is True else pretrained).weights()
    model = ResNet()
    if others := weights.names - set(model.stored()):  # a ResNet-34 has all of our names, too
        raise ShapeError(f"{weights.path} is not a ResNet-18: it has {min(others)}")
    hub.fill(model, weights.__getitem__)
    return model.eval()
