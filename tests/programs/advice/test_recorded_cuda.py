"""What the real CUDA layer recorded for tests/benchmarks/watch_cuda.py, on an NVIDIA H200 or, for graphs, an H100."""

import re
from contextlib import closing
from pathlib import Path

import pytest

from qmon.client.views.opening import open_trace
from qmon.programs.advice.comparison import compare_summaries
from qmon.programs.recounted import Recounted

RECORDINGS = Path(__file__).parent / "cuda"


def analysed(name):
    """The lanes and the summary, with the loop found afresh."""
    with closing(open_trace(RECORDINGS / f"{name}.qmon")) as recording:
        return recording.history.observed.queues, Recounted(recording, None).summary()


@pytest.mark.parametrize(
    ("name", "cause", "words", "cured_per_s"),  # the rate that the cured program printed
    [
        ("pytorch-pageable", "pageable", "pin_memory in PyTorch.*records_torch.py", 1478),
        ("cupy-synchronise", "blocking", "cudaStreamSynchronize blocks.*records_cupy.py", 1627),
        ("c-allocate", "allocation", "cudaFree and cudaMalloc.*process in records", 1628),
        ("c-default-stream", "queues", "over 2 streams.*share the default stream", 1628),
    ],
)
def test_the_planted_fault_comes_first_in_cudas_words_and_its_cure_is_predicted(name, cause, words, cured_per_s):
    first = analysed(name)[1]["advice"][0]
    assert (first["cause"], first["predicted_records_per_s"]) == (cause, pytest.approx(cured_per_s, rel=0.1))
    text = f"{first['action']}. {first['evidence']}"
    assert re.search(words, text)
    assert not re.search(r"\bqueue|OpenCL", text)


def test_the_cured_program_is_limited_by_its_uploads_alone():
    lanes, summary = analysed("c-cured")
    assert lanes == ("Stream 0", "Stream 1")
    assert summary["records_per_s"] == pytest.approx(1628, rel=0.02)
    assert [advice["cause"] for advice in summary["advice"]] == ["upload"]


def test_a_launch_of_a_graph_is_one_record_and_its_branch_is_no_stream_of_the_programs():
    with closing(open_trace(RECORDINGS / "graphs.qmon")) as recording:
        assert "Graph branch 0" in recording.history.observed.queues
        summary = recording.summary()
    launches = 22_191
    counts = {row["name"]: row["count"] / launches for row in summary["top"] if row["name"] != "Memset"}
    assert counts == {"Memcpy HtoD": 1, "count": 4, "spin": 4, "Memcpy DtoH": 1}
    assert (summary["records"]["processed"], summary["advice"][0]["cause"]) == (launches, "blocking")
    assert "other stream" not in summary["advice"][0]["evidence"]


def test_a_sampled_model_has_the_counts_of_pytorchs_profiler():
    with closing(open_trace(RECORDINGS / "efficientnet.qmon")) as recording:
        summary = recording.summary()
    assert summary["timed_commands"] < summary["commands"]
    assert (summary["commands"], len(summary["top"])) == (11_282, 27)


def test_a_model_that_launches_hundreds_of_short_kernels_is_told_to_use_a_graph():
    with closing(open_trace(RECORDINGS / "efficientnet.qmon")) as recording:
        (advice,) = recording.summary()["advice"]
    assert (advice["cause"], advice["predicted_records_per_s"]) == ("graph", None)
    assert "torch.cuda.graph" in advice["action"]


def test_a_comparison_speaks_of_streams_and_its_json_keeps_the_cause():
    comparison = compare_summaries(analysed("c-default-stream")[1], analysed("c-cured")[1])
    text = str(comparison.rows())
    assert (text.count("streams"), "queue" in text, comparison.cured) == (2, False, ["queues"])
