"""What a camera does to the light that reaches it."""

import math
from dataclasses import dataclass

import cv2
import torch
from torch import Tensor
from torch.nn import functional


@dataclass(frozen=True)
class Look:
    """Attributes:
    blur: a Gaussian's standard deviation, in pixels.
    gamma, gains: a level from 0 to 1 becomes level^gamma × its channel's gain.
    noise: the standard deviation, in grey levels.
    jpeg: the quality that the picture is compressed at, if it is.
    """

    blur: float = 0.0
    gamma: float = 1.0
    gains: tuple[float, ...] = (1, 1, 1)
    noise: float = 1.0
    grey: bool = False
    jpeg: int | None = None

    def develop(self, light: Tensor, generator: torch.Generator) -> Tensor:
        """RGB (H, W, 3) from 0 to 1, as a uint8 picture."""
        planes = blurred(light.permute(2, 0, 1), self.blur) ** self.gamma
        planes = planes * (255 * light.new_tensor(self.gains))[:, None, None]
        if self.grey:
            planes = planes.mean(0, keepdim=True)
        noise = torch.randn(planes.shape, generator=generator, device=light.device)
        levels = planes.add_(noise, alpha=self.noise).round_().clamp_(0, 255).byte()
        picture = levels.expand(3, -1, -1).permute(1, 2, 0).contiguous()
        if self.jpeg is None:
            return picture
        _, data = cv2.imencode(".jpg", picture.cpu().numpy(), [cv2.IMWRITE_JPEG_QUALITY, self.jpeg])
        return torch.tensor(cv2.imdecode(data, cv2.IMREAD_COLOR), device=light.device)


def blurred(planes: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur of (C, H, W), with the borders repeated."""
    if sigma <= 0:
        return planes
    radius = math.ceil(2.5 * sigma)
    weights = (-0.5 * (torch.arange(-radius, radius + 1) / sigma).square()).softmax(0).tolist()
    planes = functional.pad(planes, (radius,) * 4, "replicate")
    for axis in (1, 2):
        shifts = planes.unfold(axis, len(weights), 1).unbind(-1)
        planes = torch.zeros_like(shifts[0])
        for shift, weight in zip(shifts, weights, strict=True):
            planes.add_(shift, alpha=weight)
    return planes
