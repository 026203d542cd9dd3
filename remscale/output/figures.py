"""Put figures in files and in pages."""

import base64
import io
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure


def save_figure(figure: Figure, target: Any, format: str = "png", title: str | None = None) -> None:
    """Save to a path or a binary file. A PDF embeds TrueType fonts, as journals ask."""
    if title:
        figure.suptitle(title, parse_math=False)
    # Left to itself, each saving would arrange the panels again, and draw them twice.
    if engine := figure.get_layout_engine():
        engine.execute(figure)
        figure.set_layout_engine(None)
    with rc_context({"pdf.fonttype": 42}):
        figure.savefig(target, format=format)


def as_data_uri(figure: Figure | Path) -> str:
    """Spell a figure, or a PNG file, for the ``src`` of an image."""
    image = io.BytesIO(figure.read_bytes() if isinstance(figure, Path) else b"")
    if isinstance(figure, Figure):
        save_figure(figure, image)
    return f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
