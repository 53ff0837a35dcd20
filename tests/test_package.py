"""The package as a whole: its names, its layers, and its manual."""

import ast
import re
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import neyman as ny

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
LAYERS = [
    "__main__",
    "cli",
    "problems",
    "report",
    "analysis choosing fitting measuring spending",
    "files",
    "checks",
    "belt",
    "null",
    "experiments",
    "statistics simulation information",
    "models nets",
    "data",
    "numerics",
]
PUBLIC = """
    Analysis Belt CellNetwork Cells Constrained EnergyFlow Experiment GaussianAnsatz ImageNetwork
    IndependentEvents Integer Log MixturePosterior NeuralLikelihood ParticleFlow Periodic RatioClassifier
    Regions Regression Sample SampledPosterior SeedEnsemble SeriesNetwork Sets Space Templates bayes_factor
    calibrate coverage credible_regions expected_size fit gaussian_fit information_gain likelihood_ratio
    likelihood_scan load mutual_information open_store posterior_density power prediction_sets problems pulls
    pvalue_curve read_mod read_nanoaod read_table resolution response save show_progress simulate toys waldo
    write_correctionlib
"""


def test_the_public_names_are_pinned_and_documented():
    assert ny.__all__ == PUBLIC.split()
    reference = (ROOT / "docs/api.md").read_text()
    assert [
        name for name in ny.__all__ if not getattr(ny, name) or not re.search(rf"[`.]{name}\b", reference)
    ] == []


def test_imports_run_one_way():
    depth = {name: i for i, layer in enumerate(LAYERS) for name in layer.split()}
    upward = []
    for path in (ROOT / "src/neyman").rglob("*.py"):
        own = depth.get(path.relative_to(ROOT / "src/neyman").with_suffix("").parts[0], len(LAYERS))
        tree = ast.parse(path.read_text())
        for_types = {id(n) for block in tree.body if isinstance(block, ast.If) for n in ast.walk(block)}
        for node in ast.walk(tree):
            if (
                isinstance(node, ast.ImportFrom)
                and node.module.startswith("neyman.")
                and id(node) not in for_types
            ):
                upward += [(path.name, node.module)] * (
                    depth.get(node.module.split(".")[1], len(LAYERS)) < own
                )
    assert upward == []


def test_help_does_not_import_jax():
    command = [sys.executable, "-X", "importtime", "-m", "neyman", "--help"]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert "typer" in imported
    assert not re.search(r"\b(jax|torch|pandas)\b", imported)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_manual_runs_and_its_links_lead_somewhere(page, tmp_path, monkeypatch):
    text, names = page.read_text(), {"__name__": "manual"}
    monkeypatch.chdir(tmp_path)
    for language, code in re.findall(r"^```(python|py)\n(.*?)^```", text, re.M | re.S):
        compiled = compile(code, page.name, "exec")
        if language == "python":
            exec(compiled, names)
    plt.close("all")
    links = [link for link in re.findall(r"\]\(([^)#]+)", text) if "://" not in link]
    assert [link for link in links if not (page.parent / link).exists()] == []


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is Linux's")
def test_input_past_a_limit_is_refused_under_a_memory_cap():
    code = """if True:
        import resource, numpy as np, pytest, neyman as ny
        resource.setrlimit(resource.RLIMIT_DATA, (2**31, 2**31))
        wide, rows = np.broadcast_to(0.0, (100_000, 50_000)), np.arange(100_000.0)
        for theta, x in ((rows, wide), (wide, rows), (wide[:, :40], rows)):
            with pytest.raises(ValueError, match="columns"):
                ny.fit(theta, x)
        theta = np.random.default_rng(0).random((500, 11))
        with pytest.raises(ValueError, match="limited to 10"):
            ny.calibrate(lambda t, x: ((t - x) ** 2).sum(axis=-1), theta, theta[::-1]).region(theta)
    """
    subprocess.run([sys.executable, "-c", code], check=True)
