"""This module draws the loss against tokens, time and bytes, to a file."""

from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from barnraise.protocol.errors import BarnraiseError
from barnraise.simulation.scenario import Point

_SUFFIXES = (".png", ".svg", ".pdf")
_AXES = {
    "tokens": "Tokens",
    "seconds": "Simulated seconds",
    "traffic_bytes": "Bytes for each device",
}


def check_can_plot(path: Path) -> None:
    """Check that a plot can be drawn, so that a long simulation does not end in that failure."""
    if path.suffix.lower() not in _SUFFIXES or not path.parent.is_dir():
        raise BarnraiseError(f"--plot takes a {', '.join(_SUFFIXES)} file in a folder that exists.")
    if not find_spec("matplotlib"):
        raise BarnraiseError("--plot needs matplotlib: pip install matplotlib")


def plot(points: Sequence[Point], path: Path) -> None:
    from matplotlib.figure import Figure
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(12, 3.6), layout="constrained")
    panels = figure.subplots(1, len(_AXES), sharey=True, squeeze=False)[0]
    for panel, (field, label) in zip(panels, _AXES.items(), strict=True):
        panel.plot([getattr(point, field) for point in points], [p.check_loss for p in points])
        panel.set_xlabel(label)
        panel.xaxis.set_major_formatter(EngFormatter(sep=""))
        panel.grid(alpha=0.3)
    panels[0].set_ylabel("Check loss, nats a token")
    figure.savefig(path)
