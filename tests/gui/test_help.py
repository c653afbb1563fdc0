from PySide6.QtGui import QAction

from qmon import __version__
from qmon.gui import file_actions
from qmon.model import diagnostic_log


def test_the_help_menu_saves_the_diagnostic_log(open_window, monkeypatch, tmp_path):
    monkeypatch.setattr(file_actions, "name_to_save", lambda *arguments: tmp_path / "log.txt")
    diagnostic_log.write("Something to report.")
    [action] = [one for one in open_window(running=False).findChildren(QAction) if "diagnostic" in one.text()]
    action.trigger()
    saved = (tmp_path / "log.txt").read_text(encoding="utf-8")
    assert __version__ in saved and "Something to report." in saved
