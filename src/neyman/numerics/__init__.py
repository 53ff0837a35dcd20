"""The smoother, batched optimisers and threads: numerical work that knows nothing of inference."""

from typing import Any

from numpy.typing import NDArray

type Array = NDArray[Any]
