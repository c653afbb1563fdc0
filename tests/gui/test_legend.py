import numpy as np
import pytest
from PySide6.QtGui import QColor, QFontMetricsF

from qmon.gui.parts.theme import THEMES, load_theme
from qmon.gui.timeline.legend import Key, lay_out_legend, legend_of
from qmon.gui.timeline.view import View
from qmon.model.trace import Stage
from tests.gui.colour_vision import VISIONS, distances
from tests.steady import PERIOD_NS, Steady


@pytest.mark.parametrize("vision", VISIONS)
@pytest.mark.parametrize("name", THEMES)
def test_every_colour_of_the_legend_can_be_told_from_every_other(name, vision):
    theme = load_theme(name)
    colours = [theme.base, theme.record, theme.in_use, theme.overrun, theme.warning]
    colours += [*theme.activities.values(), *theme.causes.values()]
    colours += [one for kind in theme.stages.values() for one in kind]
    rgb = np.array([QColor(one).getRgbF()[:3] for one in colours])
    assert distances(rgb, vision).min() > 0.05


def test_no_two_stages_share_a_colour():
    kinds = ["upload"] * 3 + ["kernel"] * 30 + ["download"] * 4 + ["other"] * 3
    stages = tuple(Stage(f"stage {at}", kind) for at, kind in enumerate(kinds))
    assert len(set(load_theme("dark").stage_colours(stages))) == len(stages)


def test_the_legend_does_not_depend_on_what_is_in_view():
    history = Steady().run(100, lost=[50])
    legends = [
        legend_of(history, View(start_ns, 5 * PERIOD_NS), load_theme("dark"), in_view)
        for start_ns, in_view in ((0, set()), (48 * PERIOD_NS, {0, 1, 2}), (90 * PERIOD_NS, {1}))
    ]
    assert legends[0] == legends[1] == legends[2]
    assert [key.name for key in legends[0]["Stages"]] == ["upload", "busy", "download"]


@pytest.mark.parametrize("name", THEMES)
def test_the_stages_of_a_radio_are_far_apart_in_colour(name):
    kinds = ["upload"] + ["kernel"] * 6 + ["download"] * 3
    colours = load_theme(name).stage_colours(tuple(Stage(f"stage {at}", kind) for at, kind in enumerate(kinds)))
    assert distances(np.array([QColor(one).getRgbF()[:3] for one in colours]), "normal").min() > 0.05
    assert set(colours) <= {one for kind in load_theme(name).stages.values() for one in kind}


def legend_names(names, font):
    metrics = QFontMetricsF(font)
    entries = lay_out_legend({"Stages": [Key(name, "red") for name in names]}, 2000, metrics)[1:]
    assert all(metrics.horizontalAdvance(entry.name) <= entry.name_width for entry in entries)
    return [entry.name for entry in entries]


def test_a_long_name_keeps_both_of_its_ends(qapp):
    family = "vectorized_elementwise_kernel_" * 3
    first, second = legend_names([f"{family}add", f"{family}mul"], qapp.font())
    assert first.startswith("vector") and "…" in first
    assert (first[-3:], second[-3:]) == ("add", "mul")


def test_names_that_differ_only_in_the_middle_stay_whole(qapp):
    names = [f"vectorized_elementwise_kernel_{one}_of_contiguous_float_tensors" for one in ("add", "mul")]
    assert legend_names(names, qapp.font()) == names
