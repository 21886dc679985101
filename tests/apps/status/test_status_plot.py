"""`xlaunch status --plot`. The tests read values off the picture by its own ticks."""

import math
import re
from xml.etree import ElementTree

import pytest
from statuses import status_text, write_log


def of_class(element, name):
    return element.findall(f".//*[@class='{name}']")


def points(path):
    return [tuple(map(float, pair)) for pair in re.findall(r"([-\d.]+),([-\d.]+)", path.get("d"))]


class Panel:
    def __init__(self, element):
        self.element = element
        self.remarks = " ".join(text.text for text in of_class(element, "value"))
        (grid,) = of_class(element, "grid")
        labels = [text.text for text in of_class(element, "step")]
        labels = [label.replace("k", "e3").replace("M", "e6") for label in labels]
        self.steps = self.ticks(re.findall(r"M([\d.]+),[\d.]+V", grid.get("d")), labels)
        labels = [text.text for text in of_class(element, "value") if " " not in text.text]
        self.values = self.ticks(re.findall(r"M[\d.]+,([\d.]+)H", grid.get("d")), labels)

    @staticmethod
    def ticks(places, labels):
        assert len(set(labels)) == len(labels)
        return [(float(place), float(label)) for place, label in zip(places, labels, strict=False)]

    def read(self, kind):
        """For each path of that class, its steps and values."""

        def along(ticks, place, is_log=False):
            (start, low), (end, high) = ticks[0], ticks[-1]
            share = (place - start) / (end - start)
            return low * (high / low) ** share if is_log else low * (1 - share) + high * share

        is_log = "log scale" in self.remarks
        return [
            [(along(self.steps, x), along(self.values, y, is_log)) for x, y in points(path)]
            for path in of_class(self.element, kind)
        ]


def plot(launcher, *folders):
    status_text(launcher, *folders, "--plot", "plot.svg")
    picture = ElementTree.parse("plot.svg").getroot()
    panels = picture.findall("*[@transform]")
    return picture, {of_class(panel, "name")[0].text: Panel(panel) for panel in panels}


@pytest.mark.parametrize(
    "values",
    [
        [3, 1, 2],
        [0.5],
        [0, 0],
        [-7, -7, -7],
        [1e-300, 3e-300],
        [1.5e308, -1.5e308],
        [1.000001, 1.000002],
        [1e9, 1, 0.001, 0.01],
    ],
    ids=str,
)
@pytest.mark.parametrize("first_step", [0, 123_456_789])
def test_values_can_be_read_off_the_axes(launcher, values, first_step):
    write_log("run", [{"step": first_step + step, "v": value} for step, value in enumerate(values)])
    panel = plot(launcher, "run")[1]["v"]
    assert 2 <= len(panel.values) <= 8
    (dots,) = panel.read("dots")
    assert [step - first_step for step, _ in dots] == pytest.approx(range(len(values)), abs=0.01)
    if "log scale" in panel.remarks:
        expected = pytest.approx(values, rel=0.05)
    else:
        expected = pytest.approx(values, abs=max(values) / 200 - min(values) / 200 or 0.01, rel=0)
    assert [value for _, value in dots] == expected
    assert ("log scale" in panel.remarks) == (1e9 in values)


def test_a_thinned_curve_keeps_its_mean_and_its_spike(launcher):
    lines = [{"step": step, "loss": 1 + step % 2 * 2} for step in range(50_000)]
    lines[31_234]["loss"] = 9
    write_log("run", lines)
    panel = plot(launcher, "run")[1]["loss"]
    ((line,), (band,)) = panel.read("line"), panel.read("band")
    assert len(line) <= 512
    assert [value for _, value in line] == pytest.approx([2] * len(line), abs=0.1)
    assert max(band, key=lambda point: point[1]) == pytest.approx((31_234, 9), rel=0.005)


def test_a_line_breaks_at_nan_and_where_the_steps_go_back(launcher):
    pairs = [(1, 1), (2, 2), (3, math.nan), (4, 1), (5, 2), (2, 3), (3, 3)]
    write_log("run", [{"step": step, "loss": loss, "none": None} for step, loss in pairs])
    panels = plot(launcher, "run")[1]
    (line,) = of_class(panels["loss"].element, "line")
    assert [part.count(",") for part in line.get("d").split("M")] == [0, 2, 2, 2]
    assert "not finite" in panels["loss"].remarks
    assert panels["none"].read("line") == panels["none"].values == []


def test_each_run_keeps_its_own_look_in_the_legend_and_in_every_panel(launcher):
    for run in range(28):
        write_log(f"sweep/{run:02}", [{"all": run} | ({"odd": run} if run % 2 else {})] * 2)
    picture, panels = plot(launcher, "sweep")

    def looks(element):
        return [
            (key.get("stroke"), key.get("stroke-dasharray"))
            for key in element.findall("*[@stroke]")
        ]

    runs = [int(text.text) for text in of_class(picture, "run")]
    legend = dict(zip(looks(picture), runs, strict=True))
    for name, expected in {"all": range(28), "odd": range(1, 28, 2)}.items():
        assert [legend[look] for look in looks(panels[name].element)] == list(expected)
        assert [round(line[0][1]) for line in panels[name].read("line")] == list(expected)


@pytest.mark.parametrize("count", [0, 300])
def test_each_metric_has_a_panel_of_its_own_on_the_page(launcher, count):
    write_log("run", [{f"m{index}": index for index in range(count)}])
    picture, panels = plot(launcher, "run")
    assert list(panels) == [f"m{index}" for index in range(count)]
    corners = {
        tuple(map(float, re.findall(r"\d+", p.element.get("transform")))) for p in panels.values()
    }
    assert len(corners) == count
    assert all(
        x < float(picture.get("width")) and y < float(picture.get("height")) for x, y in corners
    )
