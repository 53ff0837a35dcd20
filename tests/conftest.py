import os

import pytest


@pytest.fixture(scope="session", autouse=True)
def compile_each_network_once(tmp_path_factory):
    """Compilation takes most of a small training, so the workers and their subprocesses share it."""
    import jax

    folder = tmp_path_factory.getbasetemp()
    folder = (folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "compiled"
    # With a size limit, JAX locks the folder, so that no process reads what another has half written.
    for name, value in {
        "jax_compilation_cache_dir": str(folder),
        "jax_compilation_cache_max_size": 10**9,
    }.items():
        jax.config.update(name, value)
        os.environ[name.upper()] = str(value)
