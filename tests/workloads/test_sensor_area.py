from types import SimpleNamespace

import pytest

from qmon.engine.worker import Worker
from qmon.model.messages import Start


@pytest.mark.parametrize(
    ("options", "is_kept"), [("roi=8x8+0+0,exposure=5", True), ("roi=8x8+4+0", False), ("roi=8x8+0+0,OffsetX=4", False)]
)
def test_a_captured_table_belongs_to_one_area_of_the_sensor(settings, options, is_kept):
    said = []
    worker = Worker(SimpleNamespace(send=said.append))
    worker._captures_for(Start(settings(source="mm:demo", source_options="roi=8x8+0+0")))["dark"] = object()
    captures = worker._captures_for(Start(settings(source="mm:demo", source_options=options), follows=True))
    assert ("dark" in captures, len(said)) == (is_kept, 0 if is_kept else 1)
