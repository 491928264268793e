"""A torch program that meets a real defect: torchvision's roi_align sums float16 in float16.

roicheck audit -- examples/half_precision.py
roicheck capture --out calls.h5 -- examples/half_precision.py
"""

import torch
from torchvision.ops import RoIAlign

features = torch.ones(1, 1, 66, 66, dtype=torch.float16)
boxes = torch.tensor([[0, 0, 64, 64]], dtype=torch.float16)
pool = RoIAlign(output_size=1, spatial_scale=1, sampling_ratio=0)
print("the mean of ones is", pool(features.relu(), [boxes]).item())
