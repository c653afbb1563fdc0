from hypothesis import given
from hypothesis import strategies as st

from qmon.results.live.space import Space


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 40))))
def test_ranges_never_overlap_and_all_the_room_comes_back(steps):
    space = Space(100)
    taken = {}
    for takes, size in steps:
        if takes and (start := space.take(size)) is not None:
            assert start + size <= 100
            assert all(start + size <= other or other + length <= start for other, length in taken.items())
            taken[start] = size
        elif not takes and taken:
            start = sorted(taken)[size % len(taken)]
            del taken[start]
            space.give_back(start)
            space.give_back(start)
    for start in taken:
        space.give_back(start)
    assert space.take(100) == 0
