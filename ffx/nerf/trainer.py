"""The optimisation of a field: its schedules, its steps and its optimisers' state.

Steps come in *rounds*. Each round updates the schedules and the occupancy grid, and draws the rays
for all of its steps. `progress` is the share of the fit that is done.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from ffx import ops
from ffx.layouts.rays import COLOUR, CONE, SHADE, START
from ffx.nerf import losses
from ffx.nerf.field import MarchSettings, RadianceField
from ffx.nerf.occupancy_grid import OccupancyGrid
from ffx.nerf.ray_sampler import DepthRays, PixelRays, RaySampler
from ffx.nerf.transients import find_transients

#: Instant-NGP too updates its occupancy grid every 16 steps.
STEPS_PER_ROUND = 16
#: Adam trains the MLP and the exposures. The betas are Instant-NGP's.
_ADAM_BETAS, _ADAM_EPSILON = (0.9, 0.99), 1e-12
#: A prime, which keeps apart the random streams of each round and seed.
_SEED_STRIDE = 7919

# The rest are round values; none is derived or taken from a paper.
#: The samples in a step. The number of rays follows from it.
_CPU_BATCH_SAMPLES, _GPU_BATCH_SAMPLES = 30_000, 500_000
#: The samples that a pixel triple is taken to need: at first, and at the least.
_INITIAL_SAMPLES_PER_TRIPLE, _MIN_SAMPLES_PER_TRIPLE = 200, 10
#: A step has at least so many triples, and a ray from each depth source for every so many triples.
_MIN_TRIPLES, _TRIPLES_PER_DEPTH_RAY = 16, 4

#: The hash table's learning rate. It rises over so many rounds, then falls on a cosine to a share.
_LEARNING_RATE, _WARMUP_ROUNDS, _FINAL_RATE_SHARE = 0.08, 4, 0.01
#: The learning rates of the MLP and of the exposures, as shares of the table's.
_ADAM_RATE_SHARES = (0.08, 0.03)
#: RMSprop trains the table, with this decay of its second moment and this weight decay.
_RMSPROP_DECAY, _WEIGHT_DECAY = 0.95, 0.1

#: The fit goes from coarse to fine over this share of it, so that shape settles before detail.
_COARSE_TO_FINE_SHARE = 0.15
#: Meanwhile the step and the pixels' cones narrow from so many times their final size.
_INITIAL_STEP_SCALE, _INITIAL_CONE_SCALE = 3.0, 2.0
#: And the log density below which space counts as empty rises from the first to the second.
_INITIAL_MIN_LOG_DENSITY, _FINAL_MIN_LOG_DENSITY = -4.0, -1.0
#: In fog, short steps would use up a ray's samples before any surface. So the step grows, up to
#: this length, while rays have more than so many samples on average.
_MAX_FOG_STEP, _TARGET_SAMPLES_PER_RAY = 1 / 40, 28
#: The limits on the factor by which that changes the step in one round.
_MIN_STEP_CHANGE, _MAX_STEP_CHANGE = 0.7, 1.1
#: View-dependent colour can pass for parallax, so it is learned only from this share of the fit on.
_VIEW_DEPENDENCE_START = 0.5
#: Transients are looked for before these rounds: early, before the field can learn them as
#: floaters, and again later, so that a region which was merely slow to learn comes back.
_TRANSIENT_ROUNDS = frozenset(2**n for n in range(3, 31))
#: They are looked for in so many photos at once, which bounds the memory.
_VIEWS_PER_CHUNK = 64


class _Batch(NamedTuple):
    """One step's pixels, its rays from each depth source, and a random background (3, N, 3)."""

    pixels: PixelRays
    depths: list[DepthRays]
    background: Tensor


class FieldTrainer:
    """Fits a field in place.

    Attributes:
        gains: (V, 3), the log exposure of each view. Only their differences count.
        squares: (levels, entries), RMSprop's mean squared gradient of each entry of the table.
        rounds: how many are done.
        triples: the pixel triples in a step, adapted to give about `batch_samples` samples.
        march: how rays are marched now.
    """

    def __init__(
        self,
        field: RadianceField,
        sampler: RaySampler,
        occupancy: OccupancyGrid,
        final_step: float,
        seed: int,
    ) -> None:
        self.field, self.sampler, self.occupancy = field, sampler, occupancy
        self.final_step, self.seed = final_step, seed
        self.gains = field.table.new_zeros((sampler.view_count, 3))
        self.squares = torch.zeros_like(field.table[..., 0])
        groups = [{"params": [tensor.requires_grad_()]} for tensor in (field.weights, self.gains)]
        self.adam = torch.optim.Adam(groups, betas=_ADAM_BETAS, eps=_ADAM_EPSILON, fused=True)
        self.batch_samples = _CPU_BATCH_SAMPLES if field.table.is_cpu else _GPU_BATCH_SAMPLES
        self.rounds, self.triples = 0, self.batch_samples // _INITIAL_SAMPLES_PER_TRIPLE
        self.march = MarchSettings(_MAX_FOG_STEP, _INITIAL_MIN_LOG_DENSITY)

    def round(self, progress: float) -> float:
        """Takes one round of steps, and returns their mean squared colour error."""
        device = self.gains.device
        generator = torch.Generator(device).manual_seed(self.rounds * _SEED_STRIDE + self.seed)
        # This goes from 0, which is coarse, to 1, which is fine.
        detail = min(progress / _COARSE_TO_FINE_SHARE, 1) ** 0.5
        self.march = self._next_march(detail)
        self.occupancy.update(
            self.field, self.march.min_log_density, self.rounds, 2 * self.batch_samples, generator
        )
        if self.rounds in _TRANSIENT_ROUNDS:
            self._find_transients(progress)
        rate = self._learning_rate(progress)
        for group, share in zip(self.adam.param_groups, _ADAM_RATE_SHARES, strict=True):
            group["lr"] = rate * share

        errors, samples = [], 0
        for batch in self._draw_batches(generator):
            rays = torch.cat([batch.pixels.rays.flatten(0, 1), *(d.rays for d in batch.depths)])
            # A random start makes the sampling stratified.
            jitter = torch.rand(len(rays), generator=generator, device=device)
            rays[:, START] += self.march.step * jitter
            rays[:, CONE] *= _INITIAL_CONE_SCALE ** (1 - detail)
            rays[:, SHADE] *= progress >= _VIEW_DEPENDENCE_START
            error, count = self._step(rays, batch, rate, progress)
            errors.append(error)
            samples += count
        self.triples = self._next_triples(samples)
        self.rounds += 1
        return float(torch.stack(errors).mean())

    def _next_march(self, detail: float) -> MarchSettings:
        """The scheduled settings, with a longer step for as long as there is fog."""
        samples_per_ray = self.batch_samples / (3 * self.triples)
        excess = samples_per_ray / _TARGET_SAMPLES_PER_RAY
        change = min(max(excess, _MIN_STEP_CHANGE), _MAX_STEP_CHANGE)
        fog_step = min(self.march.step * change, _MAX_FOG_STEP)
        scheduled_step = self.final_step * _INITIAL_STEP_SCALE ** (1 - detail)
        rise = (_FINAL_MIN_LOG_DENSITY - _INITIAL_MIN_LOG_DENSITY) * detail
        return MarchSettings(max(scheduled_step, fog_step), _INITIAL_MIN_LOG_DENSITY + rise)

    def _learning_rate(self, progress: float) -> float:
        """The hash table's: a linear warm-up, times a cosine decay."""
        cosine = (1 + math.cos(math.pi * progress)) / 2
        warmup = min((self.rounds + 1) / _WARMUP_ROUNDS, 1)
        return _LEARNING_RATE * (_FINAL_RATE_SHARE + (1 - _FINAL_RATE_SHARE) * cosine) * warmup

    def _next_triples(self, round_samples: int) -> int:
        """The triples that fill a batch, given the last round's samples. They at most double."""
        wanted = self.triples * self.batch_samples * STEPS_PER_ROUND / max(round_samples, 1)
        limit = min(2 * self.triples, self.batch_samples / _MIN_SAMPLES_PER_TRIPLE)
        return int(min(max(wanted, _MIN_TRIPLES), limit))

    def _draw_batches(self, generator: torch.Generator) -> Iterator[_Batch]:
        """A round's batches. Their pixels are drawn in one call, which is cheaper than sixteen."""
        count, device = self.triples, self.gains.device
        pixels = self.sampler.draw(STEPS_PER_ROUND * count, generator)
        depth_count = count // _TRIPLES_PER_DEPTH_RAY
        sources = self.sampler.draw_depths(STEPS_PER_ROUND * depth_count, generator)
        for step in range(STEPS_PER_ROUND):
            depths = [rays.select(slice(step, None, STEPS_PER_ROUND)) for rays in sources]
            background = torch.rand((3, count, 3), generator=generator, device=device)
            yield _Batch(pixels.select(slice(step * count, (step + 1) * count)), depths, background)

    @torch.no_grad()
    def _find_transients(self, progress: float) -> None:
        """Renders a coarse grid of every photo, and marks the regions that differ from it."""
        errors, views = [], torch.arange(len(self.gains), device=self.gains.device)
        for some in views.split(_VIEWS_PER_CHUNK):
            pixels = self.sampler.cell_centres(some)
            rays, colour = pixels.rays[0], pixels.colour[0]
            rays[:, SHADE] *= progress >= _VIEW_DEPENDENCE_START
            rendered = self.field.render(rays, self.march)[:, COLOUR] * self._exposures(pixels)
            errors.append((rendered - colour[:, :3]) * pixels.valid.T)
        grids = torch.cat(errors).view(*self.sampler.transient.shape, 3).movedim(3, 1)
        self.sampler.transient.copy_(find_transients(grids))

    def _exposures(self, pixels: PixelRays) -> Tensor:
        return (self.gains - self.gains.mean(0)).exp().index_select(0, pixels.view)

    def _step(
        self, rays: Tensor, batch: _Batch, rate: float, progress: float
    ) -> tuple[Tensor, int]:
        """One gradient step. Returns the mean squared colour error, and the number of samples."""
        field = self.field
        traced = field.trace(rays, self.march)
        if traced is None:
            return batch.pixels.colour[..., :3].square().mean(), 0
        loss, error = self._loss(traced.totals, batch, progress)
        feature_grad, weight_grad, gain_grad = torch.autograd.grad(
            loss, [traced.features, field.weights, self.gains]
        )
        # The table is stepped from the features' gradient, so that only touched entries cost time.
        ops.step_table(
            field.table,
            self.squares,
            traced.points,
            field.resolutions,
            feature_grad,
            rate,
            _RMSPROP_DECAY,
            _WEIGHT_DECAY,
        )
        field.weights.grad = weight_grad.nan_to_num_(nan=0, posinf=0, neginf=0)
        self.gains.grad = gain_grad.nan_to_num_(nan=0, posinf=0, neginf=0)
        self.adam.step()
        # Every sample is dense. Neighbours mostly share a cell, so half of them are enough.
        self.occupancy.mark(traced.points[:, ::2], self.rounds)
        return error.detach(), len(traced.features)

    def _loss(self, totals: Tensor, batch: _Batch, progress: float) -> tuple[Tensor, Tensor]:
        """The whole loss and the mean squared colour error, from the totals of a batch's rays."""
        pixels, depths, background = batch
        sizes = [pixels.valid.numel(), *(len(source.rays) for source in depths)]
        pixel_totals, *depth_totals = totals.split(sizes)
        pixel_totals = pixel_totals.view(3, -1, totals.shape[1])
        gains = self._exposures(pixels)
        loss, error = losses.photometric_loss(pixel_totals, pixels, gains, background)
        loss = loss + losses.regularisation_loss(pixel_totals, pixels, progress)
        for rendered, source in zip(depth_totals, depths, strict=True):
            loss = loss + losses.depth_weight(progress) * losses.depth_loss(rendered, source)
        return loss, error

    def state(self) -> dict[str, Tensor]:
        """The tensors that the next round depends on, by their names in a checkpoint."""
        moments = {
            f"adam/{index}/{name}": value
            for index, values in self.adam.state_dict()["state"].items()
            for name, value in values.items()
        }
        counters = torch.tensor([self.rounds, self.triples])
        transient = {"transient": self.sampler.transient.byte()}
        return self._own_tensors() | moments | transient | {"counters": counters}

    @torch.no_grad()
    def restore(self, state: dict[str, Tensor]) -> None:
        """The inverse of `state`."""
        for name, tensor in self._own_tensors().items():
            tensor.copy_(state[name])
        if "transient" in state:
            self.sampler.transient.copy_(state["transient"])
        self.rounds, self.triples = state["counters"].tolist()
        moments: dict[int, dict[str, Tensor]] = {}
        for name, value in state.items():
            if name.startswith("adam/"):
                _, index, kind = name.split("/")
                moments.setdefault(int(index), {})[kind] = value
        self.adam.load_state_dict(self.adam.state_dict() | {"state": moments})

    def _own_tensors(self) -> dict[str, Tensor]:
        return {
            "table": self.field.table,
            "weights": self.field.weights,
            "gains": self.gains,
            "squares": self.squares,
            "found": self.occupancy.last_dense,
        }
