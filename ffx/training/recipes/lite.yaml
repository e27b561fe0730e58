# The weights that come with ffx: ffx train lite --data MIDDLEBURY_2006 -o RUN
version: 1
model: lite
seed: 0
steps: 14000
batch: 3
crop: [336, 176]
learning_rate: 0.003
weight_decay: 0.05
scene_size: [576, 384]
textures: 160
examples: 3000
pool: 500
tof_share: 0.55
real_share: 0.2
