# ffx train planar --data RENDERINGS --data MIDDLEBURY_2006 -o RUN
version: 1
model: planar
seed: 0
steps: 40000
batch: 6
crop: [352, 192]
learning_rate: 0.003
weight_decay: 0.05
examples: 24000
pool: 400
tof_share: 0.6
photo_share: 0.35
ray_cast_share: 0.14
real_share: 0.07
augment: true
