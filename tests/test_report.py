import html
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import neyman as ny
from neyman.report.methods import methods

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
SCRIPT, TEX = "<script>alert(1)</script>", "$x_{$"


def distance(theta, x):
    return ((theta - x[..., : theta.shape[-1]]) ** 2).sum(axis=-1)


def paragraph(analysis):
    return methods(analysis, [analysis.coverage(level) for level in analysis.levels])


@pytest.fixture(scope="module")
def analysis():
    theta, x = ny.problems.gaussian(dimensions=2).sample(4_000)
    x[:7] = np.nan
    names = pd.DataFrame(theta, columns=[SCRIPT, TEX]), pd.DataFrame(x, columns=["</td><b>", "b"])
    return ny.fit(*names, model=ny.GaussianAnsatz(max_steps=400), interest=[TEX])


@pytest.fixture(scope="module")
def report(analysis, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    analysis.save(folder / "model.neyman")
    return ny.load(folder / "model.neyman").report(folder / "report.html", figures=folder / "figures")


def test_the_report_starts_with_the_verdict_and_needs_no_other_file(analysis, report):
    page = report.read_text(encoding="utf-8")
    assert html.unescape(re.search("<body><h1.*?>(.*?)</h1>", page)[1]) == analysis.verdict().splitlines()[0]
    assert re.findall("<h2>(.*?)</h2>", page) == [
        *("Coverage", "Size of the regions", "Response and pulls", "Confidence belt", "Information"),
        *("Training", "Rows dropped", "Provenance", "Methods"),
    ]
    assert "7 with NaN or infinity in x" in page
    assert {source[:5] for source in re.findall('(?:src|href)="(.*?)"', page)} == {"data:"}
    assert "<script" not in page and "<b>" not in page


def test_each_figure_is_saved_with_its_numbers(analysis, report):
    folder = report.parent / "figures"
    pictures = sorted(folder.glob("*.pdf"))
    assert len(pictures) == report.read_text(encoding="utf-8").count("<figure>")
    assert all(p.read_bytes().startswith(b"%PDF") and p.with_suffix(".csv").exists() for p in pictures)
    counts = pd.read_csv(folder / "01-coverage.csv").query("level == 0.9")
    assert counts["covered"].sum() / counts["count"].sum() == pytest.approx(analysis.coverage(0.9).mean)
    sizes = pd.read_csv(next(folder.glob("*-size.csv"))).query("level == 0.9")
    direct = ny.expected_size(analysis, *ny.problems.gaussian(dimensions=2).sample(600, 1), bins=1)
    assert abs(sizes["value"].mean() - direct.value[0]) < 6 * direct.error[0]


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium")
@pytest.mark.parametrize("width", [360, 1280])
def test_a_browser_shows_every_figure_and_names_as_text_within_its_width(report, tmp_path, width):
    probe = tmp_path / "probe.html"
    probe.write_text(
        f"""<meta charset="utf-8"><iframe width="{width}" onload="
        const page = this.contentDocument, root = page.documentElement;
        document.body.textContent = [page.scripts.length, root.scrollWidth - root.clientWidth,
          [...page.images].filter(image => !image.naturalWidth).length, 'END', page.body.innerText].join()
        " srcdoc="{html.escape(report.read_text(encoding="utf-8"))}"></iframe>""",
        encoding="utf-8",
    )
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    command = [CHROMIUM, "--headless", "--no-sandbox", *offline, f"--user-data-dir={tmp_path / 'profile'}"]
    seen = subprocess.run([*command, "--dump-dom", probe.as_uri()], capture_output=True, timeout=120).stdout
    text = html.unescape(seen.decode())
    assert "<body>0,0,0,END" in text
    assert f"Against {SCRIPT}" in text and f"Against {TEX}" in text


def test_the_methods_paragraph_follows_the_analysis(analysis):
    text, references = paragraph(analysis)
    assert "Gaussian Ansatz" in text and "likelihood ratio" in text and f"allows, for {SCRIPT} in" in text
    assert f"{analysis.sizes['train']:,} pairs" in text and "discrete" not in text and "weighted" not in text
    assert list(dict.fromkeys(re.findall(r"\[\d\]", text))) == [entry[:3] for entry in references]

    counting = ny.problems.counting()
    text, references = paragraph(ny.fit(*counting.sample(3_000), statistic=distance, space=counting.space))
    assert "discrete" in text and "(distance)" in text and "The model" not in text and "nuisance" not in text
    assert len(references) == 2


def test_a_failed_check_with_weights_and_conditions_is_reported_as_such(tmp_path):
    rng = np.random.default_rng(0)
    theta, noise = rng.uniform(-5, 5, 600), rng.uniform(1, 2, 600)
    x = pd.DataFrame({"reading": rng.normal(theta, noise), "noise": noise})
    analysis = ny.fit(theta, x, statistic=distance, given=["noise"], weights=noise)
    broken = replace(analysis, check=replace(analysis.check, pvalue=analysis.check.pvalue / 10))
    page = broken.report(tmp_path / "report.html").read_text(encoding="utf-8")
    assert '<h1 class="fail">DO NOT TRUST' in page and "found under-coverage" in page
    assert "conditional on the known noise" in page and "were weighted" in page
    assert "Response and pulls" not in page


def test_a_bad_path_is_refused_and_leaves_nothing(analysis, tmp_path):
    with pytest.raises(ValueError, match="no folder"):
        analysis.report(tmp_path / "absent" / "report.html")
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="Cannot make the folder"):
        analysis.report(tmp_path / "report.html", figures=tmp_path / "file")
    assert [path.name for path in tmp_path.iterdir()] == ["file"]
