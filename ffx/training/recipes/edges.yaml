# ffx train edges --data RENDERINGS -o RUN
version: 1
model: edges
seed: 0
steps: 8000
batch: 6
crop: [144, 144]
learning_rate: 0.01
weight_decay: 0.01
examples: 700
pool: 200
tof_share: 0
ray_cast_share: 0.15
