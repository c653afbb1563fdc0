"""`qmon doctor`."""

from pathlib import Path
from typing import Annotated

import typer

from qmon.cli.experiments.sharing import Share, check_device
from qmon.cli.options import Json
from qmon.cli.output import print_json, print_rows, say, terminal_job
from qmon.experiments.doctor.doctor import Examination, run_doctor
from qmon.experiments.doctor.report import to_html
from qmon.model.settings import OPTIONS, Settings
from qmon.storage.files import claim, replacing
from qmon.storage.settings_file import load_settings


def _print(examination: Examination) -> None:
    device = examination.device
    print(f"{device.name} ({device.kind}); {device.platform} {device.driver}; {examination.duration_s:.1f} s")
    for check in examination.checks:
        print(f"\n{check.title}")
        print_rows([(f"  {check.verdict:12}", check.answer), ("  advertised", check.advertised)])
        print_rows([(f"  {'evidence':12}", check.measured)] if check.verdict != "not measured" else [])


def doctor(
    device: Annotated[str | None, typer.Option("--device", metavar="DEVICE", help=OPTIONS["device"].help)] = None,
    config: Annotated[
        Path | None, typer.Option("--config", metavar="FILE", help="Take the device from this settings file.")
    ] = None,
    html: Annotated[
        str | None, typer.Option("--html", metavar="FILE", help="Save a report with tables and timelines.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace the report if it already exists.")] = False,
    share: Share = False,
    as_json: Json = False,
) -> None:
    """Measure what the driver really does."""
    settings = (load_settings(config) if config else Settings()).with_options({"device": device} if device else {})
    report = None if html is None else claim(html, force or settings.force)
    check_device(settings.device, share)
    with terminal_job() as job:
        examination = run_doctor(settings.device, job)
    if not as_json:
        _print(examination)
    if report:
        with replacing(report) as scratch:
            scratch.write_text(to_html(examination), encoding="utf-8")
        say(f"The report is in {report}.")
    if as_json:
        print_json(examination.as_json())
