from collections import deque
from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer

from ffx.cli import common

_REPORT_EVERY = 100


def train(
    recipe: Annotated[
        str, typer.Argument(metavar="RECIPE", help="A YAML file, or lite for the shipped weights'.")
    ],
    out: Annotated[
        Path, typer.Option("--out", "-o", help="The run's folder. A run there resumes.")
    ],
    data: Annotated[
        Path | None, typer.Option(help="The Middlebury 2006 scenes, third size.")
    ] = None,
    device: common.DeviceOption = "cpu",
    as_json: common.JsonOption = False,
) -> None:
    """Train a model from a recipe."""
    from rich.console import Console
    from rich.progress import Progress as Bar

    from ffx.training import Progress, Recipe, Trainer

    trainer = Trainer(Recipe.load(recipe), out, data, device)
    recent: deque[Progress] = deque(maxlen=_REPORT_EVERY)
    console, steps = Console(stderr=True), trainer.recipe.steps
    with Bar(console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task("training", total=steps, completed=trainer.step)
        for progress in trainer.run():
            recent.append(progress)
            bar.advance(task)
            if progress.step % _REPORT_EVERY == 0 or progress.step == steps:
                _, loss, error, classical = map(fmean, zip(*recent, strict=True))
                console.print(
                    f"step {progress.step} of {steps}: loss {loss:.3f}, "
                    f"error {error:.2f} where SGM has {classical:.2f}"
                )
    if as_json:
        common.print_json({"steps": steps, "weights": str(trainer.weights)})
    else:
        common.say(f"Trained for {steps} steps; use --weights {trainer.weights}")
