"""The weights of late fusion's four logistic models, in log odds per unit of each cue.

`python benchmarks/external.py fit PHOTOS` fitted them to 46 simulated captures, 20 of them made
from the Middlebury 2006 pairs, each with seven stand-ins for a network, from poor to nearly exact.
"""

#: Where the network and its rival conflict: whether the rival is nearer to the truth.
CHOICE = {
    "for rival, frame": 0.33,
    "for network, frame": -1.46,
    "for both, frame": 0.02,
    "for rival, near": 0.48,
    "for network, near": -0.21,
    "for rival, region": 0.44,
    "for network, region": -0.13,
    "for both, region": -0.53,
    "network support": -2.74,
    "network similarity": -1.75,
    "network occluded": -0.29,
    "rival similarity": 0.8,
    "rival occluded": 0.71,
    "rival confidence": 3.38,
    "log gap": -0.22,
    "bias": -4.22,
}
#: Where they do not: the rival's share in their mean.
BLEND = {
    "for rival, frame": 0.42,
    "for network, frame": -0.4,
    "for rival, near": 0.2,
    "for network, near": -0.26,
    "for rival, region": 0.12,
    "for network, region": -0.2,
    "network similarity": -1.97,
    "rival similarity": 1.64,
    "rival confidence": 1.01,
    "log gap": -0.71,
    "log disparity": -0.69,
    "bias": -0.06,
}
#: Without ToF: whether the network's disparity is right.
CONFIDENCE = {
    "support": 2.49,
    "similarity": 0.17,
    "occluded": -0.46,
    "sgm agrees": 0.67,
    "sgm confirms": 3.49,
    "sgm contradicts": -3.69,
    "bias": -0.95,
}
#: With ToF: whether the fused disparity is right.
FUSED_CONFIDENCE = {
    "support": 1.59,
    "against fused, frame": -0.23,
    "for fused, near": 0.36,
    "against fused, near": -0.3,
    "against fused, region": -0.16,
    "rival confirms": 1.65,
    "network agrees": 1.73,
    "both agree": 0.86,
    "bias": -3.14,
}
