"""The usual variations of a real or rendered pair."""

import cv2
import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from ffx.sim.variety import random_look
from ffx.training.sources import Views

_SCALES, _STRETCH = (2**-0.2, 2**0.5), 0.15


def resized(views: Views, across: float, down: float) -> Views:
    height, width = views.disparity.shape
    size = max(round(width * across), 2), max(round(height * down), 2)

    def resample(values: Tensor, method: int = cv2.INTER_CUBIC) -> Tensor:
        return torch.from_numpy(cv2.resize(values.contiguous().numpy(), size, interpolation=method))

    nearest, smooth = (
        resample(views.disparity, m) for m in (cv2.INTER_NEAREST_EXACT, cv2.INTER_LINEAR)
    )
    disparity = size[0] / width * smooth.where((smooth - nearest).abs() < 0.4, nearest)
    trust = None if views.trust is None else resample(views.trust, cv2.INTER_NEAREST_EXACT)
    beyond = None if views.beyond is None else resample(views.beyond)
    return Views(resample(views.left), resample(views.right), disparity, trust, beyond)


def reshaped(views: Views, least: tuple[int, int], random: Generator) -> Views:
    """Scaled and stretched, to at least a (width, height). Half of the triplets are mirrored."""
    scales = np.exp(random.uniform(*np.log(_SCALES)) + random.uniform(-_STRETCH, _STRETCH, 2))
    views = resized(views, *np.maximum(scales, np.divide(least, views.disparity.shape[::-1])))
    if views.beyond is None or random.random() < 0.5:
        return views
    swapped = views._replace(right=views.beyond, beyond=views.right)
    return Views._make(None if part is None else part.flip(1) for part in swapped)


def photographed(views: Views, random: Generator) -> tuple[Tensor, Tensor]:
    """The pair as other cameras would show it: a little unlike, out of line, and partly hidden."""
    tone = np.eye(3) * random.uniform(0.6, 1.4)  # the saturation
    tone += (1 - tone[0, 0]) / 3
    tone *= random.uniform(0.6, 1.3) * np.exp(random.normal(0, 0.1, (3, 1))) / 255
    left, right = (cv2.transform(image.float().numpy(), tone).clip(0, 1) for image in views[:2])
    height, width = right.shape[:2]
    turn = cv2.getRotationMatrix2D((width / 2, height / 2), random.normal(0, 0.02), 1)
    turn[0], turn[1, 2] = (1, 0, 0), turn[1, 2] + random.normal(0, 0.2)
    right = cv2.warpAffine(right, turn, (width, height), borderMode=cv2.BORDER_REPLICATE)
    for _ in range(random.integers(1, 3) * (random.random() < 0.5)):
        (x, y), (across, down) = random.integers((width, height)), random.integers(20, 80, 2)
        right[y : y + down, x : x + across] = right[::8, ::8].mean((0, 1))
    grey, generator = (
        random.random() < 0.08,
        torch.Generator().manual_seed(int(random.integers(2**31))),
    )
    shown = [
        random_look(random, grey).develop(torch.from_numpy(i), generator) for i in (left, right)
    ]
    return shown[0], shown[1]
