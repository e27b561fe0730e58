"""Weights files: ffx's own, and the checkpoints that a network's authors publish."""

import copy
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Generic, TypeVar

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from ffx.core.files import PathLike, check_file, replacing

#: The version that ffx writes. Version 2 differs from 1 only in some of `lite`'s keys.
FORMAT_VERSION = "2"
_READABLE_VERSIONS = "1", FORMAT_VERSION

#: In version 1, `lite`'s encoder had places without parameters between its layers. These layers
#: moved up when they were removed.
_LITE_LAYERS_MOVED_IN_VERSION_2 = {
    "encoder.0.2.": "encoder.0.1.",
    "encoder.2.2.": "encoder.2.1.",
    "encoder.2.3.": "encoder.2.2.",
}
#: Only version 1 has this key, which tells the version of a file that has no metadata.
_LITE_KEY_OF_VERSION_1 = "encoder.0.2.weight"

State = dict[str, Tensor]
Network = TypeVar("Network", bound=nn.Module)


def write_weights(path: PathLike, model: str, state: State, **notes: str) -> None:
    """Writes safetensors, with the model's name, the format's version and `notes` as metadata."""
    _check_finite(state, path)
    tensors = {name: tensor.detach().cpu().contiguous() for name, tensor in state.items()}
    data = safetensors.torch.save(tensors, {"model": model, "version": FORMAT_VERSION, **notes})
    with replacing(Path(path)) as file:
        file.write(data)


@contextmanager
def _open_safetensors(path: PathLike) -> Iterator[Any]:
    try:
        with safetensors.safe_open(check_file(path), "pt") as file:
            yield file
    except safetensors.SafetensorError as error:
        raise ValueError(f"{path}: truncated, damaged or not safetensors ({error})") from None


def _is_safetensors(path: PathLike) -> bool:
    return check_file(path).suffix.lower() == ".safetensors"


def read_model_name(path: PathLike) -> str | None:
    """The model that a file's metadata names, if it has any."""
    if not _is_safetensors(path):
        return None
    with _open_safetensors(path) as file:
        return (file.metadata() or {}).get("model")


def read_safetensors(path: PathLike, model: str) -> tuple[State, dict[str, str]]:
    """Returns a file's tensors, under the keys of the current version, and its metadata."""
    with _open_safetensors(path) as file:
        notes = file.metadata() or {}
        state = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    if notes.get("model", model) != model:
        raise ValueError(f"{path}: these are weights for {notes['model']!r}, not for {model!r}")
    if "model" in notes and notes.get("version") not in _READABLE_VERSIONS:
        raise ValueError(
            f"{path}: this ffx reads weights of version {' or '.join(_READABLE_VERSIONS)}, "
            f"got {notes.get('version')!r}; a later version needs a newer ffx"
        )
    return _migrate_keys(state, model, notes.get("version")), notes


def _migrate_keys(state: State, model: str, version: str | None) -> State:
    """Renames version 1's tensors, with the optimiser's state for each, as version 2 has them."""
    is_version_1 = version == "1" if version else _LITE_KEY_OF_VERSION_1 in state
    if model != "lite" or not is_version_1:
        return state
    migrated = {}
    for key, tensor in state.items():
        kind, slash, name = key.rpartition("/")
        for old, new in _LITE_LAYERS_MOVED_IN_VERSION_2.items():
            if name.startswith(old):
                name = new + name.removeprefix(old)
                break
        migrated[kind + slash + name] = tensor
    return migrated


def read_weights(path: PathLike, model: str) -> State:
    """Reads a network's tensors from .safetensors or a PyTorch checkpoint, running no code."""
    return read_weights_and_notes(path, model)[0]


def read_weights_and_notes(path: PathLike, model: str) -> tuple[State, dict[str, str]]:
    """A network's tensors and the file's metadata, which a PyTorch checkpoint does not have."""
    if _is_safetensors(path):
        state, notes = read_safetensors(path, model)
        # A training checkpoint also holds the optimiser's state, named "<kind>/<parameter>".
        return {name: tensor for name, tensor in state.items() if "/" not in name}, notes
    return _migrate_keys(_read_pytorch(path), model, version=None), {}


def _read_pytorch(path: PathLike) -> State:
    """Finds the state dict in a checkpoint, and drops the prefix that `DataParallel` adds."""
    try:
        state: Any = torch.load(path, "cpu", weights_only=True)
    except pickle.UnpicklingError:
        raise ValueError(
            f"{path}: not a checkpoint of plain tensors, so it was not loaded"
        ) from None
    except Exception as error:  # a damaged archive raises errors of many kinds
        raise ValueError(f"{path}: truncated, damaged or not a checkpoint ({error})") from None
    for key in ("state_dict", "model"):
        if isinstance(state, dict) and isinstance(state.get(key), dict):
            state = state[key]
    if not isinstance(state, dict) or not all(isinstance(v, Tensor) for v in state.values()):
        raise ValueError(f"{path}: expected a dictionary of tensors")
    return {str(name).removeprefix("module."): tensor for name, tensor in state.items()}


def missing_weights_error(model: str, *repositories: str) -> ValueError:
    """The error for a model that was given no weights, which names its authors' repositories."""
    places = " or ".join(f"github.com/{repository}" for repository in repositories)
    return ValueError(
        f"{model} needs a weights file, and none comes with ffx. Get one from {places}, "
        "and give it as --weights FILE"
    )


def load_state(build: Callable[[], Network], state: State, path: PathLike) -> Network:
    """Builds a network and gives it all of its tensors, leaving torch's random state as it was."""
    with torch.random.fork_rng([]):
        network = build()
    check_state(network.state_dict(), state, path)
    network.load_state_dict(state)
    return network.eval()


def he_initialise(network: nn.Module) -> None:
    """Draws each convolution's filters as the authors of RAFT-Stereo, PSMNet and CFNet do.

    That is a normal distribution of variance 2 / fan-out (He et al., ICCV 2015). Biases and
    transposed convolutions keep torch's default.
    """
    for module in network.modules():
        if isinstance(module, nn.Conv2d | nn.Conv3d):
            nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")


def check_state(expected: State, state: State, path: PathLike) -> None:
    """Raises unless `state` has exactly the keys and shapes of `expected`, and finite values."""
    for name in (*expected, *state):
        if name not in expected or name not in state:
            fault = "lacks" if name in expected else "has the unknown tensor"
            raise ValueError(f"{path}: not weights for this model; the file {fault} {name!r}")
        if expected[name].shape != state[name].shape:
            raise ValueError(
                f"{path}: {name!r} has shape {tuple(state[name].shape)}, "
                f"and the model needs {tuple(expected[name].shape)}"
            )
    _check_finite(state, path)


class DeviceCopies(Generic[Network]):
    """Holds a network, and copies it to each other device when it is first needed there."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._copies = {next(network.parameters()).device: network}

    def on(self, device: torch.device) -> Network:
        if device not in self._copies:
            self._copies[device] = copy.deepcopy(self._network).to(device)
        return self._copies[device]


def _check_finite(state: State, path: PathLike) -> None:
    for name, tensor in state.items():
        if not tensor.isfinite().all():
            raise ValueError(f"{path}: {name!r} has NaN or infinite values")
