"""An examination as one HTML page that needs no other file."""

from html import escape

from qmon import __version__
from qmon.experiments.doctor.examination import Bar, Check, Examination, Table
from qmon.model.units import format_bytes, format_ns

_COLOURS = {"upload": "#56b4e9", "kernel": "#e69f00", "download": "#009e73", "host": "#cc79a7", "wait": "#c4c9d0"}
_WIDTH, _LEFT, _RIGHT, _LANE, _AXIS, _LETTER = 860, 124, 30, 20, 22, 6.5  # pixels
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2128; background: #fff; max-width: 860px; margin: 2em auto;
  padding: 0 1em }
h1 { margin-bottom: 0 } h2 { font-size: 1.1em; margin: 0 } a { color: inherit }
section { border-top: 1px solid #d5d9de; margin-top: 1.6em; padding-top: 1.2em; break-inside: avoid }
table { border-collapse: collapse; margin: .8em 0; font-size: .9em; font-variant-numeric: tabular-nums }
th, td { text-align: left; vertical-align: top; padding: .25em 1.2em .25em 0; border-bottom: 1px solid #e8eaed }
dl { display: grid; grid-template-columns: 7em 1fr; margin: .6em 0; font-size: .9em } dd { margin: 0 }
dt, .quiet { color: #59636e } svg { width: 100%; height: auto }
.verdict { font-size: 13px; font-weight: 600; padding: .1em .6em; border-radius: 1em; background: #e8eaed;
  white-space: nowrap }
.yes { background: #1c2128; color: #fff } .no { background: none; border: 1px solid }
.inconclusive { background: #ffe9a8 }
"""


def _timeline(bars: tuple[Bar, ...]) -> str:
    if not bars:
        return ""
    tops = {lane: at * _LANE for at, lane in enumerate(dict.fromkeys(bar.lane for bar in bars))}
    bottom, end_ns = len(tops) * _LANE, max(1, *(bar.end_ns for bar in bars))
    scale = (_WIDTH - _LEFT - _RIGHT) / end_ns
    step_ns = next(step for power in range(19) for one in (1, 2, 5) if (step := one * 10**power) * 8 >= end_ns)
    parts = [f'<text x="0" y="{top + 14}">{escape(lane)}</text>' for lane, top in tops.items()]
    for tick_ns in range(0, end_ns + 1, step_ns):
        x = _LEFT + tick_ns * scale
        parts.append(f'<path d="M{x:.1f} 0V{bottom + 3}" stroke="#e0e3e7"/>')
        parts.append(f'<text x="{x:.1f}" y="{bottom + 16}" text-anchor="middle">{format_ns(tick_ns)}</text>')
    for bar in bars:
        x, top, width = _LEFT + bar.start_ns * scale, tops[bar.lane], max(1.5, (bar.end_ns - bar.start_ns) * scale)
        words = f"{bar.label}, {format_ns(bar.end_ns - bar.start_ns)}"
        parts.append(
            f'<rect x="{x:.1f}" y="{top + 2}" width="{width:.1f}" height="{_LANE - 4}" rx="2" '
            f'fill="{_COLOURS[bar.kind]}"><title>{escape(words)}</title></rect>'
        )
        if len(words) * _LETTER + 8 < width:
            parts.append(f'<text x="{x + 4:.1f}" y="{top + 14}">{escape(words)}</text>')
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {bottom + _AXIS}" role="img" '
        f'aria-label="Timeline" font-size="11" font-family="sans-serif">{"".join(parts)}</svg>'
    )


def _table(table: Table) -> str:
    rows = (
        "".join(f"<td>{escape(cell)}</td>" if at else f"<th>{escape(cell)}</th>" for cell in row)
        for at, row in enumerate(table)
    )
    return f"<table>{''.join(f'<tr>{row}</tr>' for row in rows)}</table>" if table else ""


def _verdict(check: Check) -> str:
    return f'<span class="verdict {escape(check.verdict.replace(" ", "-"))}">{escape(check.verdict)}</span>'


def _section(check: Check) -> str:
    return (
        f'<section id="{escape(check.key)}"><h2>{escape(check.title)} {_verdict(check)}</h2>'
        f"<p>{escape(check.answer)}</p>"
        f"<dl><dt>Advertised</dt><dd>{escape(check.advertised)}</dd>"
        f"<dt>Measured</dt><dd>{escape(check.measured)}</dd></dl>"
        f"{_timeline(check.bars)}{_table(check.table)}</section>\n"
    )


def to_html(examination: Examination) -> str:
    device = examination.device
    about = (
        f"{device.kind}, {device.compute_units} compute units, {format_bytes(device.memory_bytes)}. "
        f"Driver: {device.platform} {device.driver}. Examined in {examination.duration_s:.1f} s by qmon {__version__}."
    )
    summary = "".join(
        f'<tr><td><a href="#{escape(check.key)}">{escape(check.title)}</a></td><td>{_verdict(check)}</td>'
        f"<td>{escape(check.answer)}</td></tr>\n"
        for check in examination.checks
    )
    legend = " ".join(f'<span style="color:{colour}">■</span> {kind}' for kind, colour in _COLOURS.items())
    return (
        '<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f"<title>qmon doctor: {escape(device.name)}</title><style>{_STYLE}</style></head>\n"
        f'<body><h1>{escape(device.name)}</h1><p class="quiet">{escape(about)}</p>\n<table>{summary}</table>'
        f'<p class="quiet">In the timelines: {legend}</p>\n'
        f"{''.join(map(_section, examination.checks))}</body></html>\n"
    )
