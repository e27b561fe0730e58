"""The weights of late fusion's four logistic models, in log odds per unit of each cue.

`python benchmarks/external.py fit PHOTOS` fitted them to 46 simulated captures, 20 of them made
from the Middlebury 2006 pairs, each with seven stand-ins for a network, from poor to nearly exact.
"""

#: Where the network and its rival conflict: whether the rival is nearer to the truth.
CHOICE = {
    "for rival, frame": 0.09,
    "for network, frame": -1.29,
    "for rival, near": 0.47,
    "for network, near": -0.1,
    "for rival, region": 0.41,
    "for network, region": -0.16,
    "for both, region": -0.48,
    "network support": -2.04,
    "network similarity": -2.61,
    "network occluded": 0.06,
    "rival similarity": 1.06,
    "rival occluded": 0.5,
    "rival confidence": 3.23,
    "log gap": -0.28,
    "more support, frame": -2.77,
    "missing, frame": 3.03,
    "bias": -4.54,
}
#: Where they do not: the rival's share in their mean.
BLEND = {
    "for rival, frame": 0.42,
    "for network, frame": -0.41,
    "for rival, near": 0.2,
    "for network, near": -0.26,
    "for rival, region": 0.12,
    "for network, region": -0.2,
    "network similarity": -1.95,
    "rival similarity": 1.63,
    "rival confidence": 1.01,
    "log gap": -0.68,
    "log disparity": -0.68,
    "bias": -0.09,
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
    "support": 1.44,
    "against fused, frame": -0.25,
    "for fused, near": 0.36,
    "against fused, near": -0.29,
    "against fused, region": -0.17,
    "rival confirms": 1.83,
    "network agrees": 1.98,
    "both agree": 0.67,
    "bias": -3.21,
}
