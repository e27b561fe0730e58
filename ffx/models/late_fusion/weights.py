"""The weights of late fusion's four logistic models, in log odds per unit of each cue.

`python benchmarks/external.py fit PHOTOS` fitted them to 46 simulated captures, 20 of them made
from the Middlebury 2006 pairs, each with six stand-ins for a network, from poor to nearly exact.
"""

#: Where the network and its rival conflict: whether the rival is nearer to the truth.
CHOICE = {
    "for rival, frame": 0.5,
    "for network, frame": -1.42,
    "for both, frame": 0.27,
    "for rival, near": 0.43,
    "for network, near": -0.13,
    "for both, near": -0.06,
    "for rival, region": 0.38,
    "for network, region": -0.09,
    "for both, region": -0.47,
    "network support": -2.83,
    "network similarity": -1.43,
    "network occluded": -0.15,
    "rival support": 0.07,
    "rival similarity": 0.37,
    "rival occluded": 0.8,
    "rival confidence": 3.45,
    "log gap": -0.21,
    "log disparity": 0.01,
    "bias": -3.47,
}
#: Where they do not: the rival's share in their mean.
BLEND = {
    "for rival, frame": 0.39,
    "for network, frame": -0.38,
    "for both, frame": 0.17,
    "for rival, near": 0.2,
    "for network, near": -0.22,
    "for both, near": -0.0,
    "for rival, region": 0.05,
    "for network, region": -0.21,
    "for both, region": 0.08,
    "network support": -0.16,
    "network similarity": -2.23,
    "network occluded": 0.16,
    "rival support": 0.09,
    "rival similarity": 2.02,
    "rival occluded": -0.09,
    "rival confidence": 0.82,
    "log gap": -0.54,
    "log disparity": -0.62,
    "bias": 0.1,
}
#: Without ToF: whether the network's disparity is right.
CONFIDENCE = {
    "support": 2.34,
    "similarity": 0.13,
    "occluded": -0.52,
    "sgm agrees": 0.71,
    "sgm confirms": 3.7,
    "sgm contradicts": -3.52,
    "bias": -1.09,
}
#: With ToF: whether the fused disparity is right.
FUSED_CONFIDENCE = {
    "support": 1.41,
    "similarity": -0.38,
    "occluded": 0.11,
    "for fused, frame": -1.65,
    "against fused, frame": -0.35,
    "for fused, near": 0.31,
    "against fused, near": -0.3,
    "for fused, region": 0.04,
    "against fused, region": -0.16,
    "rival confirms": 2.05,
    "network agrees": 1.59,
    "both agree": 0.84,
    "for network, frame": -0.08,
    "bias": -3.84,
}
