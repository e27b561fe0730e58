"""The data loader: each step's batch of crops, from a pool that slides along the examples."""

from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from ffx.training.examples import Examples
from ffx.training.process_group import ProcessGroup
from ffx.training.task import Task

#: How many steps' examples the worker threads prepare ahead. More hides a slow example better, and
#: wastes more work when a run is stopped.
_PREFETCH_STEPS = 8
#: In a pool with fewer examples than this for each slot of a batch, all slots share them. Batches
#: would otherwise vary too little. A round value.
_MIN_EXAMPLES_PER_SLOT = 16


class Batches:
    """This process's share of each step's batch, indexed by the step.

    An example costs far more to make than a crop, so each is cached and cropped many times. A step
    draws from `recipe.pool` consecutive examples, and that pool moves evenly over the run.

    Args:
        workers: threads that make examples ahead of time. With 0 they are made when needed.
    """

    def __init__(
        self, task: Task, examples: Examples, process_group: ProcessGroup, workers: int
    ) -> None:
        self.task, self.examples, self.recipe = task, examples, task.recipe
        self.process_group = process_group
        self._executor = ThreadPoolExecutor(workers) if workers else None
        self._cache: dict[int, Future[Any]] = {}

    def __getitem__(self, step: int) -> Any:
        start = self._pool_start(step)
        self._cache = {index: future for index, future in self._cache.items() if index >= start}
        steps_ahead = _PREFETCH_STEPS if self._executor else 1
        for upcoming in range(step, min(step + steps_ahead, self.recipe.steps)):
            self.prepare(index for index, _ in self._sample(upcoming))
        crops = [
            self.task.crop(self._cache[index].result(), random)
            for index, random in self._sample(step)
        ]
        return self.task.collate(crops)

    def prepare(self, indices: Iterable[int]) -> None:
        """Makes those of these examples that are not cached, or has the workers start on them."""
        for index in indices:
            if index not in self._cache:
                self._cache[index] = self._submit(index)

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

    def _submit(self, index: int) -> Future[Any]:
        def prepare() -> Any:
            return self.task.prepare(self.examples[index])

        if self._executor:
            return self._executor.submit(prepare)
        done: Future[Any] = Future()
        done.set_result(prepare())
        return done
