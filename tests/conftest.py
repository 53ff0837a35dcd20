import os

import jax
import pytest

from neyman import GaussianAnsatz, choosing, fitting


@pytest.fixture(scope="session", autouse=True)
def compile_each_network_once(tmp_path_factory):
    """Compilation takes most of a small training, so the workers and their subprocesses share it."""
    folder = tmp_path_factory.getbasetemp()
    folder = (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "compiled"
    # With a size limit, JAX locks the folder, so that no process reads what another has half written.
    for name, value in {
        "jax_compilation_cache_dir": str(folder),
        "jax_compilation_cache_max_size": 10**9,
    }.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)


@pytest.fixture(autouse=True)
def one_model_unless_the_choice_matters(request, monkeypatch):
    """`fit` trains up to four candidates. Only tests marked `every_choice` wait for them all."""

    def first_candidate(pairs, unseen, wanted, **settings):
        return GaussianAnsatz(**settings).fit_pairs(choosing.learned_part(pairs, wanted))

    if not request.node.get_closest_marker("every_choice"):
        monkeypatch.setattr(fitting, "best_model", first_candidate)
