from contextlib import closing

import numpy as np
import pytest
import tifffile

from qmon.model.settings import Settings
from qmon.sources.registry import open_source


@pytest.mark.parametrize(
    ("options", "depth"),
    [
        ({}, None),
        ({"ome": True, "metadata": {"axes": "TYX", "SignificantBits": 12}}, 12),
        ({"extratags": [(281, "H", 1, 16383, True)]}, 14),
        ({"extratags": [(281, "H", 1, 3000, True)]}, None),
        ({"extratags": [(51123, "s", 0, '{"BitDepth": 10}', True)]}, 10),
    ],
)
def test_a_stack_gives_the_bit_depth_that_it_states(tmp_path, options, depth):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((5, 8, 8), np.uint16), **options)
    with closing(open_source(Settings(source=str(tmp_path / "a.tif")))) as source:
        assert source.info.bit_depth == depth
