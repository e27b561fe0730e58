# Adapts the default model to your own labels. `ffx adapt` runs this for as long as it has time.
#   ffx train planar-finetune --data LABELS -o RUN
version: 1
model: planar
pretrained: true
seed: 0
steps: 500
batch: 4
crop: [352, 192]
learning_rate: 0.0005
weight_decay: 0
textures: 48
examples: 250
pool: 100
tof_share: 0.7
photo_share: 0.25
real_share: 0.6  # the rest is simulated, so that the network keeps what it knew
augment: true
ao_threshold: 0.2  # NeRF labels with a lower ambient occlusion (AO) are left out
