#!/usr/bin/env bash
# Installs each peer in an environment of its own, under the folder given. The peers need Python 3.11.
# lf2i needs R with mgcv: on Debian, r-base-core r-base-dev r-cran-mgcv libtirpc-dev.
set -euo pipefail
mkdir -p "$1" && cd "$1"
command -v R >/dev/null || { echo "Install R and mgcv first: see the top of $0." >&2; exit 1; }

environment() {  # name, then one quoted list of pip arguments for each step
    local name=$1; shift
    [ -e "$name/done" ] && return
    "${PEER_PYTHON:-python3.11}" -m venv "$name"
    for step in "$@"; do "$name/bin/pip" install -q $step; done
    touch "$name/done"
}

environment ga "tensorflow-cpu==2.15.1 energyflow==1.3.2 matplotlib scipy scikit-learn" "--no-deps GaussianAnsatz==0.0.1"
environment bmi "benchmark-mi==0.1.3 jax==0.4.26 jaxlib==0.4.26 numpy<2 scipy<1.13 setuptools"
environment sbi "torch==2.13.0" "sbi==0.28.1 catboost"
environment lf2i "torch==2.13.0" "--no-deps lf2i==0.3.1" \
    "sbi==0.22.0 rpy2==3.5.17 xgboost-cpu seaborn alphashape descartes click scipy<1.13 numpy<2 arviz<0.19 matplotlib<3.9"
