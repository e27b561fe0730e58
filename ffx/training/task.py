"""The interface between the training loop and a model."""

from abc import ABC, abstractmethod
from typing import Any

import torch
from numpy.random import Generator
from torch import Tensor, nn

from ffx.core.files import PathLike
from ffx.models import StereoModel
from ffx.training.recipe import Recipe


class Task(ABC):
    """How one model is trained: its network, the batches that it takes, and its loss.

    An example passes through `prepare` once, and then through `crop`, `collate` and `loss` in each
    step that draws it.
    """

    network: nn.Module
    #: Whether `loss` can be a CUDA graph: its batches have one shape, and it reads no tensor.
    replayable = False
    #: Whether `crop` takes its tensors on the training device, and not on the CPU.
    crops_on_device = True

    def __init__(self, recipe: Recipe, weights: PathLike | None) -> None:
        self.recipe = recipe
        with torch.random.fork_rng([]):
            torch.default_generator.manual_seed(recipe.seed)
            self.network = self.build(weights)

    @abstractmethod
    def build(self, weights: PathLike | None) -> nn.Module:
        """Loads the network from a file, or initialises it at random."""

    @abstractmethod
    def model(self) -> StereoModel:
        """Wraps the network, with its current weights, as a stereo model for validation."""

    @abstractmethod
    def prepare(self, example: Any) -> Any:
        """Does the work that all crops of an `Example` share, on the CPU.

        The result is cached. It may be made in another process, so it must not use the network.
        """

    @abstractmethod
    def crop(self, prepared: Any, random: Generator) -> Any:
        """Takes a random crop of `prepare`'s result, as a batch of one."""

    @abstractmethod
    def collate(self, crops: list[Any]) -> Any:
        """Joins crops into a batch."""

    @abstractmethod
    def loss(self, batch: Any) -> tuple[Tensor, Tensor]:
        """Returns the loss, and two mean absolute errors (2,) to report.

        The first error is the network's. The second is that of the classical match which the
        network starts from, or NaN if it has none.
        """

    def metadata(self) -> dict[str, str]:
        """What the weights file must say, besides its tensors, for the network to be used."""
        return {}

    def set_train_mode(self) -> None:
        """Is called before each step, since validation leaves the network in evaluation mode."""
        self.network.train()


def concatenate_fields(batches: list[Any]) -> Any:
    """Joins named tuples of tensors, field by field, along the batch axis."""
    fields = zip(*batches, strict=True)
    return batches[0]._make(torch.cat(field) for field in fields)
