import base64
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

from qmon.client.export.page import write_page
from qmon.client.views.opening import open_trace
from qmon.ipc import pictures
from qmon.model.messages import Note

FIXTURE = Path(__file__).parents[1] / "fixtures" / "format-1.qmon"


def test_report_repeats_the_runs_summary_with_no_driver(qmon):
    live = qmon("run", "--workload=copy", "--rate=200", "--buffers=1", "--records=40", "--record=a.qmon")
    again = qmon("report", "a.qmon", env={"OCL_ICD_VENDORS": "/none.icd"})
    assert (live.returncode, again.returncode) == (3, 0) and again.stdout == live.stdout


def test_report_repeats_the_runs_notices_once(qmon, tmp_path):
    (tmp_path / "input.bin").write_bytes(bytes(65536))
    qmon("run", "--workload=copy", "--source=input.bin", "--record=a.qmon")
    done = qmon("report", "a.qmon")
    assert (done.stdout.count("input.bin is read as raw i16"), done.stderr) == (1, "")


def test_report_imports_neither_opencl_nor_qt():
    code = "import sys; sys.modules.update(pyopencl=None, PySide6=None); from qmon.__main__ import main; main()"
    done = subprocess.run([sys.executable, "-c", code, "report", FIXTURE, "--json"], capture_output=True)
    assert json.loads(done.stdout)["records"]["produced"] == 60


def test_a_file_that_is_no_recording_is_bad_input(qmon, tmp_path):
    (tmp_path / "a.qmon").write_text("hello")
    done = qmon("report", "a.qmon", "--json")
    assert done.returncode == 2 and "not a recording" in done.json["error"]


def test_the_page_never_replaces_its_recording(qmon, tmp_path):
    shutil.copy(FIXTURE, tmp_path / "a.qmon")
    assert qmon("report", "a.qmon", "--html", "a.qmon", "--force").returncode == 2
    assert (tmp_path / "a.qmon").read_bytes() == FIXTURE.read_bytes()


def test_notes_stay_text_on_the_page(tmp_path, monkeypatch):
    monkeypatch.setattr(pictures, "draw_several", lambda trace, shots: [Path(one.file).touch() for one in shots])
    watched = open_trace(FIXTURE)
    watched.close()
    watched.history.add(Note(0, "<script>alert(1)</script> µ"))
    write_page(tmp_path / "a.html", FIXTURE, watched.history, watched.summary())
    page = (tmp_path / "a.html").read_text("utf-8")
    assert "<script" not in page and "&lt;script&gt;alert(1)&lt;/script&gt; µ" in page


def test_the_page_holds_its_real_pictures(qmon, tmp_path):
    done = qmon("report", FIXTURE, "--html", "a.html")
    assert done.returncode == 0, done.stderr
    sources = re.findall(r'src="([^"]*)"', (tmp_path / "a.html").read_text("utf-8"))
    images = [base64.b64decode(source.removeprefix("data:image/png;base64,")) for source in sources]
    assert len(images) == 2 and all(image.startswith(b"\x89PNG") for image in images)
