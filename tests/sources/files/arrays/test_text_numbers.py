"""No number in a text file is left out or read as another in silence."""

import pytest

from qmon.model.errors import BadInput
from qmon.sources.files.tables import read_array

SPOILT = ["n/a", "#DIV/0!", "#N/A", '""', "(0.25)", "0.25-"]


def saved(folder, lines):
    (path := folder / "a.csv").write_text("\n".join(lines) + "\n", encoding="utf-8")
    return path


@pytest.mark.parametrize("rest", ["", ",1.5,2.5"])
@pytest.mark.parametrize("row", [0, 4, 9])
@pytest.mark.parametrize("cell", SPOILT)
def test_a_workloads_table_loses_no_row(tmp_path, cell, row, rest):
    lines = [f"{cell if at == row else at % 3 + 0.5}{rest}" for at in range(10)]
    with pytest.raises(BadInput, match=f"Line {row + 1} of a.csv lacks a number"):
        read_array(saved(tmp_path, lines))


def test_a_workloads_table_loses_no_column(tmp_path):
    with pytest.raises(BadInput, match="Column 2 of"):
        read_array(saved(tmp_path, ['1.5,"1,200",3.5'] * 4))


@pytest.mark.parametrize("above", [["Dark of 2024-03-01", "", "a,b"], ["# exposure,5"], ["0,1"], ["exposure,5", "a,b"]])
def test_a_workloads_table_may_have_a_header_and_a_footer(tmp_path, above):
    assert read_array(saved(tmp_path, [*above, *["1.5,2.5"] * 8, "end"])).tolist() == [[1.5, 2.5]] * 8


@pytest.mark.parametrize("cell", SPOILT)
def test_a_missing_sample_does_not_shift_the_later_ones(played, tmp_path, cell):
    with pytest.raises(BadInput, match=r"Line 4 of a\.csv lacks a number"):
        played(saved(tmp_path, ["CH1", "0.5", "# a comment", cell, "0.75", "0.25", "0.5"]))


@pytest.mark.parametrize(("usual", "grouped"), [("900;20,84", "1.053;20,9"), ("900\t20.84", "1,053\t20.9")])
def test_a_mark_between_thousands_is_not_read_as_decimal(played, tmp_path, usual, grouped):
    with pytest.raises(BadInput, match=r"Line 2,501 of a\.csv has 1[.,]053"):
        played(saved(tmp_path, [usual] * 2500 + [grouped]))


def test_three_decimals_and_dates_with_points_are_no_thousands(played, tmp_path):
    lines = [f"01.03.2024 12:00:{second:02d}.125;1,053;20,84;version 1.234" for second in range(9)]
    assert played(saved(tmp_path, lines))[1].tolist() == [[1.053, 20.84]] * 9
