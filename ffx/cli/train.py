"""`ffx train`: runs a recipe, with progress reports and validation."""

import math
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated

import typer

from ffx.cli import common

if TYPE_CHECKING:
    from ffx.training import Trainer

#: The steps between progress reports, and by default between validations. They are round values.
_REPORT_EVERY, _VALIDATE_EVERY = 100, 5000

#: Records named values at a step.
Log = Callable[[int, dict[str, float]], None]


def train(
    recipe: Annotated[
        str,
        typer.Argument(
            metavar="RECIPE",
            help="A YAML file of training settings, or a built-in one: lite, lite-finetune, "
            "lite-nerf, planar, planar-finetune, edges, nerf-supervised or floatingfusion.",
        ),
    ],
    out: common.RunFolder,
    data: Annotated[
        list[Path] | None,
        typer.Option(help="What `ffx labels` wrote, or a data set with ground truth. Repeatable."),
    ] = None,
    weights: Annotated[Path | None, typer.Option(help="Start from these weights.")] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="KEY=VALUE", help="Change one of the recipe's settings. Repeatable."
        ),
    ] = None,
    validate: Annotated[
        list[Path] | None,
        typer.Option(help="A data set to score during training, as `ffx eval` does. Repeatable."),
    ] = None,
    validate_every: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="The steps between validations. There is one at the end too.",
            show_default=str(_VALIDATE_EVERY),
        ),
    ] = None,
    tensorboard: Annotated[
        bool, typer.Option("--tensorboard", help="Log to OUT/tensorboard.")
    ] = False,
    device: common.DeviceOption = "cpu",
    as_json: common.JsonOption = False,
) -> None:
    """Train a stereo model from a recipe."""
    from ffx.evaluation.scoring import find_truth
    from ffx.training import Progress, Recipe, Trainer

    if validate_every and not validate:
        raise ValueError("--validate-every needs a data set to score: give --validate DATA")
    for folder in validate or ():
        find_truth(folder)
    trainer = Trainer(Recipe.load(recipe, changes or ()), out, data, device, weights)
    if not trainer.process_group.is_rank_zero:
        for _ in trainer.run():  # under torchrun, only rank 0 reports
            pass
        return
    recent: deque[Progress] = deque(maxlen=_REPORT_EVERY)
    steps = trainer.recipe.steps
    scores: common.Report = {}
    with (
        _logger(out / "tensorboard" if tensorboard else None, trainer.step) as log,
        common.progress_bar("training", remarks=False) as show,
    ):
        for progress in trainer.run():
            recent.append(progress)
            step = progress.step
            show(step / steps, f"step {step}")
            if step % _REPORT_EVERY == 0 or step == steps:
                _, loss, error, classical = map(fmean, zip(*recent, strict=True))
                log(step, {"train/loss": loss, "train/error": error})
                comparison = "" if math.isnan(classical) else f" where SGM has {classical:.2f}"
                common.print_error(
                    f"step {step} of {steps}: loss {loss:.3f}, error {error:.2f}{comparison}"
                )
            due = step % (validate_every or _VALIDATE_EVERY) == 0 or step == steps
            if validate and due:
                scores |= _validate(trainer, validate, step, log)
    if as_json:
        common.print_json({"steps": steps, "weights": str(trainer.weights), "validation": scores})
    elif trainer.recipe.model == "edges":
        common.print_text(
            f"Trained for {steps} steps; give Planar {trainer.weights} as edge_weights"
        )
    else:
        common.print_text(f"Trained for {steps} steps; use --weights {trainer.weights}")


def _validate(trainer: "Trainer", folders: list[Path], step: int, log: Log) -> common.Report:
    """Scores the network on each data set, and prints, logs and returns the headline figures."""
    scores = {}
    for folder in folders:
        try:
            scored = trainer.validate(folder)
        except ValueError as error:  # a data set that cannot be scored must not end a long run
            common.print_error(f"step {step}: no score on {folder}: {error}")
            continue
        key, value = scored.headline
        scores[str(folder)] = {key: value}
        log(step, {f"{folder.name}/{key}": value})
        common.print_error(f"step {step}: {key} {value:.4g} on {folder}, {scored.protocol.title}")
        for name, reason in scored.refused.items():
            common.print_error(f"{name} counts as all wrong: {reason}")
    return scores


@contextmanager
def _logger(folder: Path | None, step: int) -> Iterator[Log]:
    """Yields a function that logs to TensorBoard in `folder`; without one, it does nothing."""
    if folder is None:
        yield lambda *_: None
        return
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise ImportError("--tensorboard needs TensorBoard: pip install tensorboard") from None

    # What a killed run logged after its last checkpoint is dropped.
    with SummaryWriter(str(folder), purge_step=step + 1) as writer:

        def log(step: int, values: dict[str, float]) -> None:
            for name, value in values.items():
                writer.add_scalar(name, value, step)

        yield log
