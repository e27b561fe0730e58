"""The public network parts at RAFT-Stereo's size for a 741×497 pair, forward and backward."""

from collections.abc import Callable, Iterator
from functools import partial

import peers
import torch
from timing import Row, on_reference, race

from ffx import ops


def correlation(device: torch.device, seconds: float) -> Iterator[Row]:
    def leaf(*shape: int) -> torch.Tensor:
        return torch.randn(shape, device=device, requires_grad=True)

    def rows(
        job: str, own: Callable, inputs: list, usual: Callable | None = None, usual_inputs=None
    ):
        """Backward is timed alone, on a graph that is kept."""
        for direction in ("forward", "backward"):
            call = torch.no_grad()(own) if direction == "forward" else backward(own, inputs)
            contenders = {"ffx": call, "PyTorch reference": partial(on_reference, call)}
            if usual:
                timed = (
                    torch.no_grad()(usual)
                    if direction == "forward"
                    else backward(usual, usual_inputs or inputs)
                )
                contenders["einsum, avg_pool2d, grid_sample"] = timed
            ms = race(contenders, seconds / 2)
            for peer in list(ms)[1:]:
                yield Row(f"{job}, {direction}", ms["ffx"], peer, ms[peer])

    features = [leaf(1, 256, 128, 192), leaf(1, 256, 128, 192)]
    columns = torch.arange(192, device=device) - 24 * torch.rand(1, 1, 128, 192, device=device)
    build = partial(ops.CorrelationPyramid, *features)
    yield from rows(
        "Build the pyramid", lambda: build().volume, features, partial(peers.pooled_rows, *features)
    )

    pyramid, levels = build(), peers.pooled_rows(*features)
    usual = partial(peers.sampled_rows, levels, columns)
    yield from rows(
        "Look up 4 × 9 taps", partial(pyramid, columns), [pyramid.volume], usual, levels[:1]
    )
    yield from rows("Look up with no volume", partial(build(stored=False), columns), features)

    points = torch.rand(1, 10_000, 3, device=device) * torch.tensor([128, 192, 192], device=device)
    weights = leaf(1, 10_000)
    splat = partial(ops.splat_points, pyramid.volume, points, weights)
    yield from rows("Splat 10,000 points", splat, [weights])
    coarse = [leaf(1, 1, 128, 192), leaf(1, 144, 128, 192)]
    yield from rows("Convex upsampling by 4", partial(ops.convex_upsample, *coarse), coarse)


def backward(forward: Callable, inputs: list[torch.Tensor]) -> Callable:
    outputs = forward()
    outputs = outputs if isinstance(outputs, list) else [outputs]
    grads = [torch.randn_like(output) for output in outputs]
    return partial(torch.autograd.grad, outputs, inputs, grads, retain_graph=True)
