"""`qmon doctor`."""

from typing import Annotated

import typer

from qmon.cli.experiments.sharing import Share, check_device
from qmon.cli.options import Json
from qmon.cli.output import print_json, print_rows, say, terminal_job
from qmon.experiments.doctor.doctor import run_doctor
from qmon.experiments.doctor.examination import Check, Examination
from qmon.experiments.doctor.report import to_html
from qmon.model.settings import Settings
from qmon.storage.files import claim, replacing
from qmon.storage.inputs import files_read, refuse_inputs


def _rating(check: Check) -> str:
    return "" if check.rating == "info" else check.rating.upper()


def _print(examination: Examination, evidence: bool) -> None:
    device = examination.device
    rows = [("Device", f"{device.name} ({device.kind}); {examination.driver_name}")]
    rows += [("Settings", examination.settings_text), ("Summary", examination.summary)]
    print_rows(row for row in rows if row[1])
    # Each answer is printed once. The summary starts with the trial run's, and many checks can fail for one reason.
    explained = {examination.pipeline[0].answer}
    for heading, checks in examination.sections.items():
        print(f"\n{heading}")
        title_width = max(len(check.title) for check in checks)
        for check in checks:
            print_rows([(f"  {_rating(check):8} {check.title:{title_width}}", check.result)])
            needs_answer = check.rating not in ("ok", "info") and check.answer not in explained
            details = [check.answer] if evidence or needs_answer else []
            explained.update(details)
            if evidence:
                details += [f"{name}: {text}" for name, text in check.evidence]
            print_rows((" " * 11, text) for text in details)


def doctor(
    settings: Settings,
    html: Annotated[
        str | None, typer.Option("--html", metavar="FILE", help="Save a report with tables and timelines.")
    ] = None,
    evidence: Annotated[
        bool, typer.Option("--evidence", help="Also print what each check measured, and what the driver advertises.")
    ] = False,
    share: Share = False,
    as_json: Json = False,
) -> None:
    """Check these settings against the measured device and host, and measure what the driver really does."""
    report = None if html is None else claim(html, settings.force)
    refuse_inputs([report] if report else [], files_read(settings))
    check_device(settings.device, share)
    with terminal_job() as job:
        examination = run_doctor(settings, job)
    if not as_json:
        _print(examination, evidence)
    if report:
        with replacing(report) as scratch:
            scratch.write_text(to_html(examination), "utf-8", "replace")
        say(f"The report is in {report}.")
    if as_json:
        print_json(examination.as_json())


# The simulator stands in for any live source, so a settings file that names a command needs no confirmation.
doctor.runs_no_code = True  # type: ignore[attr-defined]
