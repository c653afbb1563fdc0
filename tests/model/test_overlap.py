import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from qmon.model.timing.overlap import Overlap


@given(st.lists(st.lists(st.tuples(st.integers(0, 150), st.integers(0, 49)), max_size=8), max_size=6))
def test_commands_in_any_order_agree_with_counting_each_nanosecond(batches):
    overlap, running = Overlap(), np.zeros(200, int)
    for batch in batches:
        overlap.add(np.array([(start, start + length) for start, length in batch], [("start", "i8"), ("end", "i8")]))
        for start, length in batch:
            running[start : start + length] += 1
        assert (overlap.busy_ns, overlap.overlapped_ns) == ((running > 0).sum(), (running > 1).sum())
