"""What a checkpoint records of its run, so that only the same run can resume from it."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

from ffx.core.files import PathLike, naming, read_bytes
from ffx.training.recipe import Recipe
from ffx.training.sources import GroundTruthPair, LabelledSnapshot, Source


def run_metadata(
    recipe: Recipe, sources: Sequence[Source], renderings: Sequence[Path], weights: PathLike | None
) -> dict[str, str]:
    """Identifies a run by its recipe, its data and the weights that it starts from."""
    # File sizes tell data sets apart, and stay the same when the data is moved.
    files = [*map(_main_file, sources), *(scene / "left.png" for scene in renderings)]
    sizes = [path.stat().st_size for path in files]
    return {
        "recipe": json.dumps(asdict(recipe)),
        "sources": str(len(sources)),
        "data": _sha256(str(sizes).encode()),
        "start": file_digest(weights) if weights else "",
    }


def check_same_run(
    checkpoint: Path, stored: dict[str, str], recipe: Recipe, current: dict[str, str]
) -> None:
    """Raises unless a checkpoint was made with this recipe and data.

    Args:
        stored: the checkpoint's metadata. What an older ffx did not record is not checked.
        current: this run's `run_metadata`.
    """
    if not (stored.get("step", "").isdigit() and "recipe" in stored):
        raise ValueError(f"{checkpoint}: not a checkpoint that `ffx train` wrote")
    with naming(checkpoint):
        stored_recipe = Recipe.from_dict(json.loads(stored["recipe"]))
    # In 0.1.0, whose checkpoints have no "data", the recipes for snapshots left the threshold on
    # ambient occlusion (AO) at 0.5, where it did nothing. Their present 0.4 keeps the labels that
    # those runs learned from.
    if "data" not in stored and stored_recipe.ao_threshold == 0.5 and recipe.ao_threshold == 0.4:
        stored_recipe = replace(stored_recipe, ao_threshold=0.4)
    if stored_recipe != recipe:
        raise ValueError(
            f"{checkpoint} was made with another recipe, {stored['recipe']}; "
            "give that one, or choose another folder"
        )
    if (count := stored.get("sources", current["sources"])) != current["sources"]:
        raise ValueError(
            f"{checkpoint} was made with other data: {count} pairs, triplets and "
            f"snapshots, where there are now {current['sources']}"
        )
    if stored.get("data", current["data"]) != current["data"]:
        raise ValueError(
            f"{checkpoint} was made with other data; give that, or choose another folder"
        )


def file_digest(path: PathLike) -> str:
    return _sha256(read_bytes(path))


def _main_file(source: Source) -> Path:
    if isinstance(source, GroundTruthPair):
        return source.scene.left
    return source.depth if isinstance(source, LabelledSnapshot) else source.centre


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
