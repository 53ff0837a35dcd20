"""Running a contestant in a fresh process, with its own Python."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

HERE = Path(__file__).parent
ENVIRONMENTS = Path(os.environ.get("NEYMAN_PEERS", HERE.parent / ".peers")).resolve()
PYTHONS = {"ansatz": "ga", "lf2i": "lf2i", "by_hand": "sbi"}


def run(contestant, task, data):
    """The task's answers, with its `seconds`, the whole `process`'s up to then, and peak `memory`."""
    python = ENVIRONMENTS / PYTHONS[contestant] / "bin/python" if contestant in PYTHONS else sys.executable
    with tempfile.TemporaryDirectory() as work, Path(work, "log").open("w+") as log:
        np.savez(f"{work}/data.npz", **data)
        start = time.time()
        command = [python, HERE / f"run_{contestant}.py", task, "data.npz", "result.npz"]
        with subprocess.Popen(command, cwd=work, stdout=log, stderr=log) as process:
            _, status, usage = os.wait4(process.pid, 0)
        if status:
            log.seek(0)
            raise RuntimeError(f"{contestant} failed at {task}:\n{log.read()[-3000:]}")
        result = dict(np.load(f"{work}/result.npz"))
    return result | {"process": result["finished"] - start, "memory": usage.ru_maxrss / 2**10}
