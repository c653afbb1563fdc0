import numpy as np
import pytest

from qmon.model.errors import BadInput

VOLTS = np.random.default_rng(0).integers(-2000, 2000, (60, 2)) / 1000
SIDE_NOTES = ["Record Length,6.000000e+01,", "Sample Interval,2.000000e-06,", "Source,CH1,", *[",,"] * 57]
LABVIEW = (
    "LabVIEW Measurement\t\nWriter_Version\t2\n***End_of_Header***\t\n\nChannels\t2\t\t\nSamples\t60\t60\t\n"
    "X0\t0.0\t0.0\t\nDelta_X\t2.0E-6\t2.0E-6\t\n***End_of_Header***\t\t\t\nX_Value\tVoltage_0\tVoltage_1\tComment\n"
)
# What comes above the table, each row, and the channels. All have 500,000 samples a second.
SCOPES = {
    "no header": ("", "{t:.6e},{a},{b}", 2),
    "Keysight": ("x-axis,1,2\nsecond,Volt,Volt\n-1.02E-04,,\n", "{t:+.5E},{a:+.4E},{b:+.4E}", 2),
    "Rigol": ("X,CH1,CH2,Start,Increment,\nSequence,Volt,Volt,-1.0e-04,2.000000e-06\n", "{n},{a},{b},", 2),
    "Tektronix MSO": ("Model,MSO54\nRecord Length,60\nSample Interval,2e-06\n\nTIME,CH1,CH2\n", "{t:.4e},{a},{b}", 2),
    "Tektronix TDS": ("", "{side}, {t:.12f}, {a:9.5f},", 1),
    "LeCroy": ("LECROYWR,1,Waveform\nSegments,1,SegmentSize,60\n#1,01-Jan-2024 12:00:00,0\nTime,Ampl\n", "{t},{a}", 1),
    "Siglent": ("Record Length,Analog:60\nSample Interval,CH1:2.0E-06\nSource,CH1\nSecond,Volt\n", "{t},{a}", 1),
    "PicoScope": ("Time;Channel A;Channel B\n(µs);(V);(V)\n\n", "{us:.4f};{a};{b}", 2),
    "WaveForms": ("#Digilent WaveForms\n#Sample rate: 500000Hz\n\nTime (s),C1 (V),C2 (V)\n", "{t},{a},{b}", 2),
    "tabs": ("Time [ms]\tI\tQ\n", "{ms:.3f}\t{a}\t{b}", 2),
    "spaces": ("# t a b\n", "  {t:.6f}   {a} {b}", 2),
    "pandas": (",time_s,a,b\n", '{n},"{t}","{a}","{b}"', 2),
    "LabVIEW": (LABVIEW, "\t{a}\t{b}", 2),
    "SoX": ("; Sample Rate 500000\n; Channels 2\n", "  {t:.6f} {a} {b}", 2),
    "a unit in the name": ("Sample Rate (MHz),0.5\nCH1,CH2\n", "{a},{b}", 2),
    "a unit in its own cell": ("Sample Interval,2,us\nCH1,CH2\n", "{a},{b}", 2),
    "a remark among spaces": ("# sample rate = 500 kHz\n", "{a} {b}", 2),
    "only a noted rate": ("Sampling rate,500 kSa/s\nCH1,CH2\n", "{a},{b}", 2),
}  # fmt: skip


def text(head, row):
    times = (np.arange(60) - 50) * 2e-6
    rows = (
        row.format(n=n, t=t, ms=t * 1e3, us=t * 1e6, a=a, b=b, side=side)
        for n, (t, (a, b), side) in enumerate(zip(times, VOLTS, SIDE_NOTES, strict=True))
    )
    return head + "\n".join(rows) + "\n"


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("cp1252", "\r")])
@pytest.mark.parametrize("scope", SCOPES)
def test_each_oscilloscopes_csv(played, tmp_path, scope, encoding, newline):
    head, row, channels = SCOPES[scope]
    content = text(head, row)
    (tmp_path / "a.csv").write_text(content.replace(".", ",") if ";" in row else content, encoding, newline=newline)
    info, values = played(tmp_path / "a.csv")
    assert (info.sample_rate, info.rate_is_inferred, values.tolist()) == (500_000, True, VOLTS[:, :channels].tolist())


@pytest.mark.parametrize(
    ("content", "expected"),
    [("Volts\n0,5\n1,25\n-3\n", [[0.5], [1.25], [-3]]), ("0,05\n1,25\n", [[0.05], [1.25]]),
     ("5,7\n1,25\n3,4\n", [[5, 7], [1, 25], [3, 4]]), ("1.5,2,3,9\n", [[1.5], [2], [3], [9]]),
     ("0,1\n0.5,2\n7,3\n", [[0.5, 2], [7, 3]]), ("CH1,CH2\n1,5\n2,5\n3,5\n", [[1, 5], [2, 5], [3, 5]])],
)  # fmt: skip
def test_small_tables(played, tmp_path, content, expected):
    (tmp_path / "a.csv").write_text(content)
    assert played(tmp_path / "a.csv")[1].tolist() == expected


def test_a_column_can_be_chosen_and_a_guessed_axis_kept(played, tmp_path):
    (path := tmp_path / "a.csv").write_text(text(*SCOPES["Rigol"][:2]))
    assert played(path, source_options="dataset=CH2")[1].ravel().tolist() == VOLTS[:, 1].tolist()
    path.write_text(text(*SCOPES["no header"][:2]))
    assert "Set channels to 3" in played(path)[0].notices[0]
    assert played(path, channels=3)[0].format.channels == 3


def test_what_is_wrong_with_a_table_is_named(played, tmp_path):
    lines, path = text("Time,a,b\n", "{t},{a},{b}").splitlines(), tmp_path / "a.csv"
    path.write_text("\n".join([*lines[:20], "1e-6,OVER,2", *lines[20:]]))
    with pytest.raises(BadInput, match=r"Line 21 of a\.csv .*OVER"):
        played(path)
    path.write_text("\n".join([*lines, "2e-5,1"]))
    info, values = played(path)
    assert "ends before line 62" in info.notices[0] and values.tolist() == VOLTS.tolist()
    path.write_text("\n".join([lines[0], "n/a,1,2", *lines[1:]]))
    info, _ = played(path)
    assert "1 incomplete row" in info.notices[0] and info.sample_rate == 500_000
    path.write_text("\n".join(lines[:20] + lines[30:]))
    info, _ = played(path)
    assert "lacks 10 rows, first after row 19" in info.notices[0] and info.sample_rate == 500_000


def test_a_short_column_is_not_left_out_in_silence(played, tmp_path):
    (path := tmp_path / "a.csv").write_text("CH1,CH2\n" + "1.5,2.5\n" * 5 + "1.5,\n" * 50)
    assert "in only some rows, which are left out: 2" in played(path)[0].notices[0]
    path.write_text(text(*SCOPES["Tektronix TDS"][:2]))
    assert not any("some rows" in notice for notice in played(path)[0].notices)


def test_labviews_settings_are_not_taken_for_rows(played, tmp_path):
    (tmp_path / "a.lvm").write_text(text(*SCOPES["LabVIEW"][:2]))
    assert played(tmp_path / "a.lvm")[0].notices == ()


def test_a_number_that_is_cut_short_is_not_played_as_another(played, tmp_path):
    content, path = text("Time,a\n", "{t:.6e},{a:.4e}").rstrip(), tmp_path / "a.csv"
    path.write_text(content)
    info, values = played(path)
    assert (len(values), info.notices) == (60, ())
    path.write_text(content[:-4])
    info, values = played(path)
    assert values.tolist() == VOLTS[:59, :1].tolist() and "cut short inside a number" in info.notices[0]


def timed(path, header, times, form="{:.12g}"):
    rows = "".join(f"{form.format(time)},{n % 7}.5\n" for n, time in enumerate(times))
    path.write_text(f"{header}\n{rows}", encoding="utf-8")
    return path


@pytest.mark.parametrize(
    ("header", "unit_s"),
    [
        ("Time (milliseconds),CH1", 1e-3),
        ("Time (msecs),CH1", 1e-3),
        ("TIME_MS,CH1", 1e-3),
        ("timeMillis,CH1", 1e-3),
        ("Elapsed time in msec,CH1", 1e-3),
        ("Time,Pressure\nmsec,bar", 1e-3),
        ("Time [microseconds],CH1", 1e-6),
        ("t/µs,CH1", 1e-6),
        ("Time (min),CH1", 60),
        ("Time (min),CH1\n-,-", 60),
        ("Time\uff08min\uff09,CH1", 60),
        ("Zeit [h],CH1", 3600),
        ("seconds_elapsed,CH1", 1),
        ("Horizontal Units,ns\n\nTIME,CH1", 1e-9),
    ],
)
def test_the_unit_of_a_time_column(played, tmp_path, header, unit_s):
    info, values = played(timed(tmp_path / "a.csv", header, np.arange(40) / 8))
    assert (info.sample_rate, values.shape, info.notices) == (pytest.approx(8 / unit_s, rel=1e-5), (40, 1), ())


@pytest.mark.parametrize(
    "header",
    [
        "Time (ticks),CH1",
        "time_ticks,CH1",
        "Time,Pressure\nticks,bar",
        "Time (10 ms),CH1",
        "Horizontal Units,Hz\nSample Interval,0.125\n\nTIME,CH1",
        "Sample Interval,2,fortnights\nSequence,CH1",
    ],
)
def test_an_unknown_unit_is_not_taken_as_seconds(played, tmp_path, header):
    info, values = played(timed(tmp_path / "a.csv", header, np.arange(40)))
    assert (info.sample_rate, values.shape) == (None, (40, 1))
    assert "unknown unit" in info.notices[0]


@pytest.mark.parametrize("name", ["T (°C)", "Velocity (m/s)", "speed_m_per_s", "Pulse width (ms)", "Channel D"])
def test_a_rising_signal_is_not_taken_for_time(played, tmp_path, name):
    (path := tmp_path / "a.csv").write_text(f"Time (s),a,{name}\n" + "".join(f"{n},1,{n * n}\n" for n in range(30)))
    assert played(path)[1][:, 1].tolist() == [n * n for n in range(30)]


ROWS = np.r_[0:200, 208:400]
MIDNIGHT = np.datetime64("2024-03-01T23:59:59.900") + ROWS.astype("m8[ms]")


@pytest.mark.parametrize(
    ("header", "times", "form"),
    [
        ("timestamp,CH1", 1.7e9 + ROWS / 1000, "{:.6f}"),
        ("timestamp,CH1", 1_700_000_000_000 + ROWS, "{}"),
        ("Sample rate,1000\nSample,CH1", ROWS, "{}"),
        ("When,CH1", MIDNIGHT, "{}Z"),
        ("When,CH1", [time.item().strftime("%d %b %Y %H:%M:%S.%f") for time in MIDNIGHT], "{}"),
        ("When,CH1", [time.item().strftime("%d/%m/%Y %I:%M:%S.%f %p") for time in MIDNIGHT], "{}"),
    ],
)
def test_a_gap_in_the_times(opened, tmp_path, header, times, form):
    source = opened(timed(tmp_path / "a.csv", header, times, form))
    assert (source.info.sample_rate, source.info.format.channels, source.gaps.frames) == (1000, 1, (200,))
    [notice] = source.info.notices
    assert "lacks 8 rows" in notice


@pytest.mark.parametrize("header", ["Time (s),Temperature,Valves,Pressure\n", ""])
@pytest.mark.parametrize("delimiter", ",\t")
def test_a_list_within_a_cell(played, tmp_path, header, delimiter):
    rows = "".join(f"{n / 2},{a:.3f},0; 0; 0,{b:.3f}\n" for n, (a, b) in enumerate(VOLTS))
    (tmp_path / "a.csv").write_text((header + rows).replace(",", delimiter))
    info, values = played(tmp_path / "a.csv")
    assert (info.sample_rate, values.tolist()) == (2, VOLTS.tolist())
    assert "'0; 0; 0'" in info.notices[0]


def test_named_columns_are_channels_however_few_the_rows(played, tmp_path):
    np.savetxt(tmp_path / "a.csv", VOLTS.T, "%g", ",", header=",".join(f"ch{n}" for n in range(60)))
    assert played(tmp_path / "a.csv")[1].tolist() == VOLTS.T.tolist()


def test_tektronix_alternates_i_and_q(played, tmp_path):
    header = "Sample Interval,0.125\nIQ_centerFrequency,1e+06\n\nTIME,REF6"
    info, values = played(timed(tmp_path / "a.csv", header, np.arange(40) / 8))
    assert (info.format.dtype, info.sample_rate, info.centre_frequency) == ("cf64", 4, 1e6)
    assert values[:2].tolist() == [[0.5, 1.5], [2.5, 3.5]]


def test_a_row_of_totals_below_clock_times_is_no_sample(played, tmp_path):
    info, values = played(timed(tmp_path / "a.csv", "When,CH1", [*MIDNIGHT[:50], "Total"], "{}"))
    assert (info.sample_rate, len(values)) == (1000, 50)
    assert "ends before line 52" in info.notices[0]


def test_a_spreadsheets_days_are_not_seconds_in_silence(played, tmp_path):
    info, _ = played(timed(tmp_path / "a.csv", "Timestamp,CH1", 45365.5 + np.arange(50) / 8640))
    assert "taken as seconds" in info.notices[0]
