"""Whole models, to train from nothing or to load with pretrained weights."""

from autograd_lab.models.cache import KeyValueCache
from autograd_lab.models.gpt import GPT
from autograd_lab.models.resnet import ResNet, resnet18

__all__ = ["GPT", "KeyValueCache", "ResNet", "resnet18"]
