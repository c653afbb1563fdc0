import logging
import warnings
from threading import Thread

import numpy as np

from qmon.sources.interface.library_warnings import LibraryWarnings


def test_warnings_and_logged_warnings_become_notices_once():
    outer = LibraryWarnings()
    with outer.listening(), LibraryWarnings().listening() as inner:
        for _ in range(2):
            warnings.warn("an odd\n tag.", stacklevel=1)
        logging.getLogger("library.reader").info("opened")
        logging.getLogger("library.reader").error("page %d is lost", 3)
    assert inner.texts == ["an odd tag", "page 3 is lost"]
    assert inner.has_errors
    assert outer.notices("a.tif")[1] == "While reading a.tif, a library warned: page 3 is lost."
    assert outer.notices("a.tif") == ()


def test_a_flood_of_warnings_gives_few_notices():
    with LibraryWarnings().listening() as heard:
        for page in range(50):
            warnings.warn(f"page {page}", stacklevel=1)
    notices = heard.notices("a.tif")
    assert len(notices) == 6
    assert "more warnings" in notices[-1]
    assert heard.notices("a.tif") == ()


def test_the_warnings_of_other_threads_go_their_usual_way():
    with warnings.catch_warnings(record=True) as usual, LibraryWarnings().listening() as heard:
        thread = Thread(target=warnings.warn, args=("elsewhere",))
        thread.start()
        thread.join()
    assert heard.texts == []
    assert [str(one.message) for one in usual] == ["elsewhere"]


def test_a_warning_about_a_tables_file_is_a_notice(run, tmp_path):
    """NumPy warns of a header that Python 2 wrote."""
    np.save(tmp_path / "frames.npy", np.ones((2, 16, 16), "u2"))
    np.save(dark := tmp_path / "dark.npy", np.zeros((16, 16), "f4"))
    dark.write_bytes(dark.read_bytes().replace(b"(16, 16), }  ", b"(16L, 16L), }"))
    session = run(source=tmp_path / "frames.npy", workload="camera", table=f"dark={dark}")
    assert any("While reading dark.npy, a library warned" in text for text in session.summary()["notices"])
