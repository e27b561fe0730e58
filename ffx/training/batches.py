"""Crops from a window that slides along the examples, which are made as they are needed."""

from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from ffx.training.examples import Examples
from ffx.training.task import Task
from ffx.training.team import Team

_STEPS_AHEAD = 8


class Batches:
    """This process's share of each step's batch.

    Args:
        workers: threads that make examples ahead of time; with 0 they are made when asked for.
    """

    def __init__(self, task: Task, examples: Examples, team: Team, workers: int) -> None:
        self.task, self.examples, self.team, self.recipe = task, examples, team, task.recipe
        self._threads = ThreadPoolExecutor(workers) if workers else None
        self._pool: dict[int, Future[Any]] = {}

    def __getitem__(self, step: int) -> Any:
        first = self._first(step)
        self._pool = {index: kept for index, kept in self._pool.items() if index >= first}
        for later in range(
            step, min(step + (_STEPS_AHEAD if self._threads else 1), self.recipe.steps)
        ):
            for index, _ in self._picks(later):
                if index not in self._pool:
                    self._pool[index] = self._make(index)
        crops = [self.task.crop(self._pool[i].result(), random) for i, random in self._picks(step)]
        return self.task.collate(crops)

    def _first(self, step: int) -> int:
        return max(self.recipe.examples - self.recipe.pool, 0) * step // self.recipe.steps

    def _picks(self, step: int) -> list[tuple[int, np.random.Generator]]:
        """Each place in the batch has its own random numbers, however the batch is shared out."""
        recipe, picks = self.recipe, []
        for place in range(self.team.rank, recipe.batch, self.team.size):
            random = np.random.default_rng([recipe.seed, step, 1, place])
            picks.append(
                (
                    self._first(step) + int(random.integers(min(recipe.pool, recipe.examples))),
                    random,
                )
            )
        return picks

    def _make(self, index: int) -> Future[Any]:
        def make() -> Any:
            return self.task.prepare(self.examples[index])

        if self._threads:
            return self._threads.submit(make)
        done: Future[Any] = Future()
        done.set_result(make())
        return done
