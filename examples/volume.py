"""A 3-D volume with thick slices: pull a rough mask onto the organ that the scan shows."""

import numpy as np

import pydcrf

SPACING = (3.0, 1.0, 1.0)  # Millimetres per voxel, in array order.

z, y, x = np.indices((20, 64, 64)) * np.reshape(SPACING, (3, 1, 1, 1))
organ = ((z - 30) / 21) ** 2 + ((y - 32) / 24) ** 2 + ((x - 32) / 16) ** 2 < 1
scan = (np.where(organ, 60, -100) + np.random.default_rng(0).normal(0, 12, z.shape)).astype("i2")
rough = (z - 31) ** 2 + (y - 30) ** 2 + (x - 34) ** 2 < 19**2  # A ball, a little off centre.

# Spatial widths are in millimetres, and `value_range` is the window that counts as 0..255.
params = pydcrf.Params(gaussian_sxy=2, bilateral_sxy=10, bilateral_srgb=15)
refined = pydcrf.refine(scan, labels=rough, params=params, spacing=SPACING, value_range=(-160, 240))


def dice(mask: np.ndarray) -> float:
    return 2 * np.sum(mask & organ) / (mask.sum() + organ.sum())


print(f"Dice: {dice(rough):.1%} before, {dice(refined):.1%} after")
