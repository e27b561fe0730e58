"""What `torchrun` and `accelerate launch` tell each process that they start."""

import os


def rank_and_size() -> tuple[int, int]:
    """This process's rank and the world size, which are 0 and 1 without a launcher."""
    return int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))


def local_world_size() -> int:
    """How many of the processes run on this machine, which is 1 without a launcher."""
    return int(os.environ.get("LOCAL_WORLD_SIZE", 1))


def local_device(device: str) -> str:
    """Resolves a plain "cuda" to the GPU of this process's local rank."""
    if device == "cuda" and "LOCAL_RANK" in os.environ:
        return f"cuda:{os.environ['LOCAL_RANK']}"
    return device
