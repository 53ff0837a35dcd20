import re
import runpy
from pathlib import Path

import pytest
from matplotlib.image import imread

ROOT = Path(__file__).parents[1]
NAMES = re.findall(r"^## .*\n\n`examples/(\w+)\.py`", (ROOT / "docs/examples.md").read_text("utf-8"), re.M)


def test_every_example_from_waldo_is_documented():
    assert {path.stem for path in (ROOT / "examples").glob("waldo_*.py")} < set(NAMES)


@pytest.mark.parametrize("name", NAMES)
def test_an_example_prints_its_numbers_and_draws_its_figure(name, tmp_path, capsys):
    runpy.run_path(str(ROOT / f"examples/{name}.py"))["main"](scale=0.02, folder=tmp_path)
    printed = capsys.readouterr().out
    assert re.search(r"\d\.\d", printed) and not re.search(r"\bnan\b", printed, re.I)
    assert imread(tmp_path / f"{name}.png").std() > 0.05
    assert (ROOT / f"docs/figures/{name}.png").stat().st_size < 80_000
