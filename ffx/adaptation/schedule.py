"""How many steps of training fit into a given time on this machine."""

from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from ffx.core.files import PathLike
from ffx.core.inputs import Device
from ffx.training import Recipe, Trainer
from ffx.training.workers import default_workers

#: The examples that are timed, and the least that a run makes. It is a round value.
_TIMED_EXAMPLES = 8


def with_steps(recipe: Recipe, steps: int) -> Recipe:
    """With as many examples for each step as the recipe has."""
    examples = max(steps * recipe.examples // recipe.steps, _TIMED_EXAMPLES)
    return replace(recipe, steps=steps, examples=examples)


def steps_within(
    seconds: float, recipe: Recipe, data: Path, weights: PathLike | None, device: Device
) -> int:
    """Times some examples and a step, and returns at least 1. Its own time is taken off."""
    began = perf_counter()
    with TemporaryDirectory() as scratch:
        timed = replace(recipe, pool=_TIMED_EXAMPLES)
        trainer = Trainer(timed, scratch, data, device, weights, workers=0)
        set_up, steps = perf_counter() - began, trainer.run()
        trainer.batches.prepare(range(_TIMED_EXAMPLES))
        for_example = (perf_counter() - began - set_up) / _TIMED_EXAMPLES
        next(steps)  # the first step is slower than the rest
        warm = perf_counter()
        next(steps)
        learning, making = perf_counter() - warm, for_example * recipe.examples / recipe.steps
    workers = default_workers(trainer.device)
    for_step = max(learning, making / workers) if workers else learning + making
    return max(int((seconds - (perf_counter() - began) - set_up) / for_step), 1)
