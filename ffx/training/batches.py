"""The data loader: each step's batch of crops, from a pool that slides along the examples."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from ffx.training.examples import Examples
from ffx.training.process_group import ProcessGroup
from ffx.training.task import Task
from ffx.training.workers import made_ahead

#: In a pool with fewer examples than this for each slot of a batch, all slots share them. Batches
#: would otherwise vary too little. A round value.
_MIN_EXAMPLES_PER_SLOT = 16


class Batches:
    """This process's share of each step's batch, indexed by the step.

    An example costs far more to make than a crop, so each is cached and cropped many times. A step
    draws from `recipe.pool` consecutive examples, and that pool moves evenly over the run.

    Args:
        workers: processes that make examples ahead of time. With 0 they are made when needed.
    """

    def __init__(
        self, task: Task, examples: Examples, process_group: ProcessGroup, workers: int
    ) -> None:
        self.task, self.examples, self.recipe = task, examples, task.recipe
        self.process_group, self.workers = process_group, workers
        self._device = process_group.device if task.crops_on_device else torch.device("cpu")
        self._cache: dict[int, Any] = {}

    def __getitem__(self, step: int) -> Any:
        return self._batch(step, None)

    def starting_at(self, first_step: int) -> Iterator[Any]:
        """The batches of that step and of the later ones. The workers live as long as this."""
        incoming = None
        if self.workers:
            indices = self._first_uses(first_step, set(self._cache))
            incoming = made_ahead(self._make, indices, self.workers, self._device)
        for step in range(first_step, self.recipe.steps):
            yield self._batch(step, incoming)

    def prepare(self, indices: Iterable[int]) -> None:
        """Makes those of these examples that are not cached."""
        for index in indices:
            if index not in self._cache:
                made = self._make(index)
                self._cache[index] = tree_map_only(Tensor, lambda t: t.to(self._device), made)

    def _batch(self, step: int, incoming: Iterator[Any] | None) -> Any:
        start, samples = self._pool_start(step), self._sample(step)
        self._cache = {index: example for index, example in self._cache.items() if index >= start}
        for index, _ in samples:
            if incoming and index not in self._cache:
                self._cache[index] = next(incoming)
        self.prepare(index for index, _ in samples)
        crops = [self.task.crop(self._cache[index], random) for index, random in samples]
        return self.task.collate(crops)

    def _pool_start(self, step: int) -> int:
        return max(self.recipe.examples - self.recipe.pool, 0) * step // self.recipe.steps

    def _sample(self, step: int) -> list[tuple[int, np.random.Generator]]:
        """The example's index and the crop's generator, for each of this process's batch slots.

        Each slot has its own seed, so the batch is the same for any number of processes.
        """
        recipe, group = self.recipe, self.process_group
        start, pool_size = self._pool_start(step), min(recipe.pool, recipe.examples)
        samples = []
        for slot in range(group.rank, recipe.batch, group.world_size):
            # The 1 keeps this seed apart from an example's, which is [seed, index].
            random = np.random.default_rng([recipe.seed, step, 1, slot])
            # A slot keeps to its own examples, so that no two processes make the same one.
            stride = recipe.batch if pool_size >= _MIN_EXAMPLES_PER_SLOT * recipe.batch else 1
            own = range(start + (slot - start) % stride, start + pool_size, stride)
            samples.append((own[random.integers(len(own))], random))
        return samples

    def _first_uses(self, first_step: int, cached: set[int]) -> Iterator[int]:
        """The examples that are not cached, in the order in which the steps first draw them."""
        seen = set(cached)
        for step in range(first_step, self.recipe.steps):
            for index, _ in self._sample(step):
                if index not in seen:
                    seen.add(index)
                    yield index
            if len(seen) == self.recipe.examples:
                return

    def _make(self, index: int) -> Any:
        return self.task.prepare(self.examples[index])
