"""Colour blindness as Machado, Oliveira and Fernandes (2009) simulate it, and distances in Ottosson's Oklab."""

import numpy as np

VISIONS = {
    "normal": np.eye(3),
    "protanopia": [[0.152286, 1.052583, -0.204868], [0.114503, 0.786281, 0.099216], [-0.003882, -0.048116, 1.051998]],
    "deuteranopia": [[0.367322, 0.860646, -0.227968], [0.280085, 0.672501, 0.047413], [-0.011820, 0.042940, 0.968881]],
    "tritanopia": [[1.255528, -0.076749, -0.178779], [-0.078411, 0.930809, 0.147602], [0.004733, 0.691367, 0.303900]],
}
TO_CONES = np.array([[0.412221, 0.536333, 0.051446], [0.211903, 0.680700, 0.107397], [0.088302, 0.281719, 0.629979]])
TO_OKLAB = np.array([[0.210454, 0.793618, -0.004072], [1.977998, -2.428592, 0.450594], [0.025904, 0.782772, -0.808676]])


def seen(rgb, vision):
    """Linear RGB, from sRGB between 0 and 1."""
    linear = np.where(rgb <= 0.04045, rgb / 12.92, ((rgb + 0.055) / 1.055) ** 2.4)
    return np.clip(linear @ np.transpose(VISIONS[vision]), 0, 1)


def distances(rgb, vision):
    """Between each pair of colours. A difference of about 0.02 is just noticeable."""
    lab = np.cbrt(seen(rgb, vision) @ TO_CONES.T) @ TO_OKLAB.T
    return np.linalg.norm(lab[:, None] - lab, axis=2) + np.eye(len(lab))
