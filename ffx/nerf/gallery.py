"""A capture's pixels, in memory of a bounded size."""

from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from ffx.geometry import Camera
from ffx.io.images import shrunk
from ffx.photos import Photo
from ffx.threads import in_threads

#: At four bytes each. Photos are shrunk to fit.
MOST_PIXELS = 2**28


class Gallery:
    """Attributes:
    photos: as given, with their cameras at the files' own sizes.
    pixels: (N, 4), every image's RGBA, one after another. Companions follow all of the photos.
    starts: where each image begins in `pixels`.
    """

    def __init__(self, photos: Sequence[Photo], megapixels: float) -> None:
        files = [*photos, *(photo.companion for photo in photos if photo.companion)]
        most = max(min(int(megapixels * 1e6), MOST_PIXELS // len(files)), 1)
        # Pages that no image reaches are never touched, so they cost nothing.
        self.pixels = torch.empty((most * len(files), 4), dtype=torch.uint8)
        self.starts = torch.arange(len(files)) * most

        def load(index: int) -> tuple[tuple[int, int], Tensor]:
            size, image = files[index].read(most)
            room = self.pixels[index * most :][: image.numel() // 4]
            return size, room.view_as(image).copy_(image)

        sizes, self.images = zip(*in_threads(load, range(len(files))), strict=True)
        self.photos = [
            replace(photo, camera=photo.camera.resized(size))
            for photo, size in zip(photos, sizes, strict=False)
        ]

    def size(self, index: int) -> tuple[int, int]:
        return self.images[index].shape[1], self.images[index].shape[0]

    def shrunk(self, index: int, camera: Camera, most_pixels: int) -> tuple[Tensor, Camera]:
        """An image of at most so many pixels, and its camera at that size."""
        image = shrunk(self.images[index], most_pixels)
        return image, camera.resized((image.shape[1], image.shape[0]))
