"""How surfaces look, and random materials for each kind of thing.

The shares and ranges are round numbers, chosen by looking at renderings beside photos of rooms.
"""

from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from ffx.geometry.numbers import NumpyArray
from ffx.rendering.assets import Assets
from ffx.sim.layouts import log_uniform


@dataclass(frozen=True, eq=False)
class Material:
    """A diffuse base under a GGX microfacet coat (Walter et al., EGSR 2007).

    Attributes:
        colour: (3,) linear reflectance, which multiplies the texture.
        texture: its index among the assets' textures.
        contrast: 1 shows the texture as it is, and 0 shows its mean colour.
        tile: the side in metres of one copy of the texture, on meshes without coordinates.
        angle: by how many radians the texture is turned there.
        bump: how strongly the texture's brightness tilts the normal.
        roughness: GGX's α.
        gloss: the strength of the coat, where 1 is that of glass.
        metal, glass: each 0 or 1. Glass is a thin pane, which does not bend light.
        emission: the radiance that it gives off, as a multiple of its colour.
    """

    colour: NumpyArray
    texture: int = 0
    contrast: float = 0.0
    tile: float = 1.0
    angle: float = 0.0
    bump: float = 0.0
    roughness: float = 0.5
    gloss: float = 0.0
    metal: float = 0.0
    glass: float = 0.0
    emission: float = 0.0


class Palette:
    """Draws one scene's materials. Scenes differ in how blank, colourful and shiny they are."""

    def __init__(self, assets: Assets, random: Generator) -> None:
        self.assets, self.random = assets, random
        self.blank_share, self.saturation = random.uniform(0.15, 0.8), random.uniform(0.05, 0.75)
        self.shiny_share = random.uniform(0.1, 0.6)

    def colour(self) -> NumpyArray:
        """A third of things are white or black, so that neighbours often have one colour."""
        random = self.random
        level = random.choice(
            [
                random.uniform(0.55, 0.85),
                log_uniform(random, 0.008, 0.04),
                log_uniform(random, 0.05, 0.6),
            ],
            p=[0.22, 0.13, 0.65],
        )
        hue = random.normal(0, self.saturation * (0.1 if level > 0.55 else 1), 3)
        return (level * np.exp(hue)).clip(0.004, 0.9)

    def any(self, size: float) -> Material:
        """For a thing of about this size in metres."""
        random, choice = self.random, self.random.random()
        if choice < 0.008:
            return self.glass()
        if choice < 0.05:
            return self.metal()
        return self.blank() if random.random() < self.blank_share else self.textured(size)

    def blank(self, colour: NumpyArray | None = None) -> Material:
        """Paint or plastic, with at most a faint grain."""
        random = self.random
        contrast = log_uniform(random, 0.005, 0.2) * (random.random() < 0.7)
        texture = self._texture("noise", "noise", "surface")
        colour = self.colour() if colour is None else colour
        material = Material(self._tint(texture, colour), texture, contrast)
        return self.coated(replace(material, tile=log_uniform(random, 0.2, 3)))

    def wall(self) -> Material:
        random = self.random
        if random.random() < 0.3:
            return self.textured(2.5)
        pale = random.uniform(0.35, 0.85) * np.exp(random.normal(0, 0.15 * self.saturation, 3))
        material = self.blank(pale.clip(0, 0.9) if random.random() < 0.75 else None)
        return replace(material, roughness=random.uniform(0.25, 0.7))

    def textured(self, size: float) -> Material:
        random = self.random
        texture = self._texture(
            *["photo", "surface", "drawn"] * 2, "mesh", "pattern", "pattern", "noise"
        )
        is_tinted = random.random() < 0.55 or texture in self.assets.kinds["noise"]
        material = Material(
            self._tint(texture, self.colour()) if is_tinted else np.full(3, 0.9),
            texture,
            contrast=1.0 if random.random() < 0.55 else log_uniform(random, 0.1, 1),
            tile=size * log_uniform(random, 0.15, 2),
            angle=random.choice([0, np.pi / 2, random.uniform(0, np.pi)], p=[0.55, 0.25, 0.2]),
            bump=random.uniform(0, 0.6) * (random.random() < 0.3),
        )
        return self.coated(material)

    def printed(self) -> Material:
        """A poster, a page or a calibration target."""
        texture = self._texture("photo", "photo", "pattern", "pattern", "drawn")
        return self.coated(Material(np.full(3, 0.85), texture, 1.0))

    def screen(self) -> Material:
        """A display, which is switched off half of the time."""
        random = self.random
        if random.random() < 0.5:
            material = Material(np.full(3, log_uniform(random, 0.004, 0.03)))
        else:
            material = replace(self.printed(), emission=log_uniform(random, 0.3, 2))
        return replace(material, gloss=1.0, roughness=log_uniform(random, 0.01, 0.3))

    def polished(self, colour: NumpyArray) -> Material:
        """Car paint, or tinted glass that nothing shows through."""
        gloss, roughness = self.random.uniform(1, 3), log_uniform(self.random, 0.004, 0.06)
        return replace(self.blank(colour), gloss=gloss, roughness=roughness)

    def metal(self) -> Material:
        random = self.random
        colour = random.uniform(0.3, 0.9) * np.exp(random.normal(0, 0.1, 3))
        return replace(
            self.blank(colour), metal=1.0, gloss=1.0, roughness=log_uniform(random, 0.03, 0.45)
        )

    def mirror(self) -> Material:
        return replace(self.metal(), roughness=0.002, contrast=0.0)

    def glass(self) -> Material:
        colour = self.random.uniform(0.2, 0.95) * np.exp(self.random.normal(0, 0.08, 3))
        return Material(self._tint(0, colour), roughness=0.005, gloss=2.0, glass=1.0)

    def lamp(self) -> Material:
        return replace(self.blank(np.full(3, 0.8)), emission=log_uniform(self.random, 2, 15))

    def foliage(self) -> Material:
        random = self.random
        colour = np.array([0.07, 0.14, 0.03]) * np.exp(
            random.normal(0, 0.4) + random.normal(0, 0.3, 3)
        )
        return replace(self.blank(colour), contrast=random.uniform(0.1, 1))

    def coated(self, material: Material) -> Material:
        """With a random finish, from matt to polished."""
        random = self.random
        if random.random() < self.shiny_share:
            return replace(
                material, gloss=random.uniform(0.6, 1.4), roughness=log_uniform(random, 0.02, 0.35)
            )
        return replace(material, gloss=random.uniform(0, 0.7), roughness=random.uniform(0.35, 0.8))

    def _texture(self, *kinds: str) -> int:
        """One of a random kind, among those that the assets have."""
        choices = [self.assets.kinds[kind] for kind in kinds if self.assets.kinds[kind]]
        return int(self.random.choice(choices[self.random.integers(len(choices))]))

    def _tint(self, texture: int, colour: NumpyArray) -> NumpyArray:
        """The factor that gives a texture this mean colour."""
        mean = ((self.assets.textures[texture][::16, ::16] / 255) ** 2).mean((0, 1))
        return colour / np.maximum(mean, 0.02)
