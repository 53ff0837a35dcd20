"""One HTML file that opens offline: the verdict first, and then the evidence.

The page is built as a tree, so that whatever users named stays text.
"""

import base64
import io
import platform
from collections.abc import Iterable
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, tostring

from matplotlib.figure import Figure

from neyman import __version__
from neyman.analysis import Analysis
from neyman.checks.coverage import Coverage
from neyman.data.atomic import atomic, check_output, make_folder
from neyman.files.output import write_table
from neyman.report import exhibits
from neyman.report.exhibits import Exhibit
from neyman.report.methods import methods
from neyman.report.results import Measurement

_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1c1c1c; background: #fff; max-width: 72rem;
  margin: 0 auto; padding: 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.25rem; margin: 0; padding: 1rem; border-left: .5rem solid #2b7a3d; background: #e6f4e9 }
h1.fail { border-color: #b3261e; background: #fbe9e7 }
h1.inconclusive { border-color: #a86b00; background: #fff4dc }
h2 { font-size: 1.15rem; margin: 2rem 0 .5rem; border-bottom: 1px solid #ccc }
p { max-width: 50rem }
table { border-collapse: collapse; font-size: .9rem; margin-bottom: 1rem }
th, td { text-align: left; vertical-align: top; padding: .25rem .8rem .25rem 0 }
tr { border-top: 1px solid #e4e4e4 }
th, td:not(:last-child) { white-space: nowrap }
.figures { display: grid; gap: 1rem; grid-template-columns: repeat(auto-fill, minmax(min(100%, 21rem), 1fr)) }
figure { margin: 0; break-inside: avoid }
img { width: 100% }
figcaption, .reference { font-size: .85rem; color: #444 }
@media (max-width: 36rem) {
  table, tr, tr > :last-child { display: block }
  tr > :not(:last-child) { display: inline-block; min-width: 4rem }
}
"""


def write_report(
    analysis: Analysis, path: str | Path, figures: str | Path | None = None, observed: Any = None
) -> Path:
    """Write the report, and return its path. The folder `figures` gets each figure as PDF and as CSV.

    `observed` is an observation of an experiment, or its `Measurement`.
    """
    target, numbers = check_output(path), count(1)
    folder = None if figures is None else make_folder(figures)

    def gallery(items: Iterable[Exhibit]) -> list[Element]:
        drawn = [_figure(item, next(numbers), folder) for item in items]
        return [_tag("div", drawn, {"class": "figures"})] if drawn else []

    checks = [analysis.coverage(level) for level in analysis.levels]
    title = f"Confidence regions for {', '.join(analysis.belt.space.names)}"
    paragraph, references = methods(analysis, checks)
    result = (
        observed if observed is None or isinstance(observed, Measurement) else Measurement(analysis, observed)
    )
    sections = {
        "Result": [*(_tag("p", line) for line in result.sentences), *gallery(result.exhibits())]
        if result
        else [],
        "Coverage": [_summary(checks), *gallery(exhibits.coverage_exhibits(analysis, checks))],
        "Size of the regions": gallery(exhibits.size_exhibits(analysis, checks)),
        "Response and pulls": _estimates(analysis) + gallery(exhibits.estimate_exhibits(analysis)),
        "Confidence belt": gallery(exhibits.belt_exhibits(analysis, checks)),
        "Information": [_tag("p", f"{analysis.information.heading()}.")] if analysis.information else [],
        "Training": gallery(exhibits.training_exhibits(analysis.model)),
        "Rows dropped": [_tag("p", f"{analysis.dropped} {analysis.notes.about_sentinels()}".strip())],
        "Provenance": [_provenance(analysis)],
        "Methods": [_tag("p", paragraph), *(_tag("p", text, {"class": "reference"}) for text in references)],
    }
    head = [
        _tag("meta", [], {"charset": "utf-8"}),
        _tag("meta", [], {"name": "viewport", "content": "width=device-width, initial-scale=1"}),
        _tag("meta", [], {"http-equiv": "Content-Security-Policy", "content": _POLICY}),
        _tag("title", title),
        _tag("style", _STYLE),
    ]
    body = [
        _tag("h1", analysis.judgement.text, {"class": analysis.judgement.status}),
        *(_tag("p", remark) for remark in analysis.remarks),
        _tag("p", f"{title}. Nothing is claimed outside {analysis.space}, or for data unlike the pairs."),
        *(_tag("section", [_tag("h2", name), *parts]) for name, parts in sections.items() if parts),
    ]
    page = _tag("html", [_tag("head", head), _tag("body", body)], {"lang": "en"})
    with atomic(target) as temporary:
        temporary.write_text("<!doctype html>\n" + tostring(page, "unicode", "html"), encoding="utf-8")
    return target


def _figure(exhibit: Exhibit, number: int, folder: Path | None) -> Element:
    figure, image = Figure((4.4, 3.3), layout="constrained"), io.BytesIO()
    exhibit.paint(figure.add_subplot())
    figure.savefig(image, format="svg")
    if folder:
        stem = folder / f"{number:02}-{exhibit.kind}"
        with atomic(stem.with_suffix(".pdf")) as temporary:
            figure.savefig(temporary, dpi=300)
        write_table(exhibit.numbers, stem.with_suffix(".csv"))
    source = "data:image/svg+xml;base64," + base64.b64encode(image.getvalue()).decode()
    picture = _tag("img", [], {"src": source, "alt": f"{exhibit.kind} figure"})
    return _tag("figure", [picture, _tag("figcaption", f"Figure {number}. {exhibit.caption}")])


def _summary(checks: list[Coverage]) -> Element:
    rows = [[f"{100 * c.level:.4g}%", c.verdict, f"{c.mean:.3f}", str(c.worst)] for c in checks]
    heading = _tag("tr", [_tag("th", name) for name in ("Level", "Verdict", "Covered", "Worst part")])
    return _tag("table", [heading, *(_tag("tr", [_tag("td", cell) for cell in row]) for row in rows)])


def _estimates(analysis: Analysis) -> list[Element]:
    if (estimate := analysis.check.estimate) is None:
        return []
    text = (
        "These describe the model's own estimates and resolutions. The errors that the analysis gives are "
        "those resolutions, stretched until they hold the truth 68% of the time."
    )
    if (share := estimate.ambiguous.mean()) >= 0.01:
        text += f" In {share:.0%} of the pairs a second value fits about as well, which widens all three."
    return [_tag("p", text)]


def _provenance(analysis: Analysis) -> Element:
    belt = analysis.belt
    libraries = [f"{name} {version(name)}" for name in ("numpy", "scipy", "jax", "scikit-learn")]
    facts = {
        "Observations": str(belt.schema),
        "Groups": analysis.notes.grouped or "none",
        "Model": repr(analysis.model),
        "Statistic": repr(belt.statistic),
        "Belt": str(belt.null),
        "Pairs": analysis.stages,
        "Seed": str(analysis.seed),
        **{name.capitalize(): str(value) for name, value in analysis.source.items() if value},
        "Report written": f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC, with neyman {__version__}, "
        f"Python {platform.python_version()}, {', '.join(libraries)}",
    }
    return _tag("table", [_tag("tr", [_tag("th", name), _tag("td", text)]) for name, text in facts.items()])


def _tag(name: str, content: str | list[Element], attributes: dict[str, str] | None = None) -> Element:
    element = Element(name, attributes or {})
    if isinstance(content, str):
        element.text = content
    else:
        element.extend(content)
    return element
