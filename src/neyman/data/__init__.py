"""The space, the forms that x takes, the input check, and scaling."""

from neyman.data.blocks import (
    AUXILIARY,
    GIVEN,
    SOLE,
    Block,
    Blocks,
    Cells,
    Sets,
    Table,
    find_columns,
    join,
    offsets_of,
)
from neyman.data.observations import Observations
