"""A small stereo network on ffx's ops: trained on simulated scenes, and then used by `Fuser`.

Usage: own_network.py [STEPS]
"""

import sys
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn import functional

import ffx
from ffx import ops, sim
from ffx.models import Hints, Match, Pair

#: The network correlates at half size, within this radius: 17 disparities, from 0 to 32 pixels.
RADIUS = 8
#: The simulated rig's focal length in pixels, and its baseline in metres.
FOCAL, BASELINE = 150, 0.15


class Network(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.features = nn.Sequential(
            nn.Conv2d(3, 32, 4, stride=2, padding=1), nn.ReLU(), nn.Conv2d(32, 32, 3, padding=1)
        )
        self.aggregation = nn.Conv2d(2 * RADIUS + 1, 2 * RADIUS + 1, 5, padding=2)
        self.upsampling_logits = nn.Conv2d(32, 9 * 2 * 2, 1)  # 9 neighbours for 2×2 fine pixels

    def forward(self, left: Tensor, right: Tensor) -> Tensor:
        """Disparities from 0 to 32 (B, 1, H, W), for images (B, 3, H, W) from 0 to 255."""
        left, right = (self.features((image - image.mean()) / 32) for image in (left, right))
        columns = torch.arange(left.shape[3], device=left.device).expand_as(left[:, :1])
        correlation = ops.correlate_at(
            functional.normalize(left), functional.normalize(right), columns - RADIUS, RADIUS
        )
        # Soft argmax. The samples run from left to right, and so from the largest disparity down.
        probabilities = (10 * correlation + self.aggregation(correlation)).softmax(1)
        disparities = torch.arange(4 * RADIUS, -1, -2, device=left.device)[:, None, None]
        disparity = (probabilities * disparities).sum(1, keepdim=True)
        return ops.convex_upsample(disparity, self.upsampling_logits(left))

    def match(self, pair: Pair, hints: Hints | None = None) -> Match:
        """ffx's interface for models. The padding lets the network halve an odd size."""
        left = functional.pad(as_batch(pair.left), (0, 1, 0, 1), "replicate")
        right = functional.pad(as_batch(pair.right), (0, 1, 0, 1), "replicate")
        disparity = self(left, right)[0, 0, : pair.height, : pair.width]
        return Match(disparity, confidence=torch.ones_like(disparity))


def as_batch(image: Tensor) -> Tensor:
    """From (H, W, 3) uint8 to (1, 3, H, W) float32."""
    return image.permute(2, 0, 1)[None].float()


torch.manual_seed(0)
camera = ffx.Camera((160, 120), [[FOCAL, 0, 79.5], [0, FOCAL, 59.5], [0, 0, 1]])
wide_from_main = torch.eye(4)
wide_from_main[0, 3] = -BASELINE
rig = ffx.Rig(camera, replace(camera, camera_from_rig=wide_from_main.numpy()))
examples = [sim.capture(sim.room(scale, grain=0.02), rig) for scale in (0.7, 1.2)]
held_out = sim.capture(sim.room(0.9, grain=0.02), rig)

network = Network()
optimiser = torch.optim.Adam(network.parameters(), lr=3e-3)
# Each score should be that of the network as it is then, and not a mean with earlier ones.
fuser = ffx.Fuser(rig, model=network.match, repair=False, temporal=False)
for step in range(int(sys.argv[1]) if sys.argv[1:] else 201):
    if step % 20 == 0:
        depth = fuser(held_out.snapshot.main, held_out.snapshot.wide).depth
        print(f"step {step}: median error {(depth - held_out.depth).abs().median():.3f} m")
    example = examples[step % len(examples)]
    disparity = network(as_batch(example.snapshot.main), as_batch(example.snapshot.wide))
    optimiser.zero_grad()
    (disparity - FOCAL * BASELINE / example.depth).abs().mean().backward()
    optimiser.step()
