"""Draws the README's picture: a simulated scene, what ToF makes of it, and what ffx does.

Usage: picture.py SEED FILE. docs/scene.jpg has the seed 6.
"""

import sys

import cv2
import numpy as np
import torch

import ffx
from ffx import io, sim

rig = sim.make_rig((640, 480), 640, (0.1, 0, 0))
scene = sim.clutter(rig.main, 1.2, 3, np.random.default_rng(int(sys.argv[1])))
truth = sim.capture(scene, rig, oversampling=3)
shot = truth.snapshot
tof = ffx.decode_tof(shot.tof, rig).distance * rig.tof.rays()[..., 2]
tof = torch.from_numpy(cv2.resize(tof.numpy(), rig.main.size, interpolation=cv2.INTER_NEAREST))
fused = ffx.Fuser(rig)(shot.main, shot.wide, shot.tof).depth
depths = io.colourise(torch.cat([tof, fused, truth.depth], 1))
io.write_image(sys.argv[2], torch.cat([shot.main, depths], 1))
