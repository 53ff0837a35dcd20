"""The stored form of spaces, schemas and rows."""

from neyman.data import Cells, Sets, Table
from neyman.data.pairs import Dropped
from neyman.data.scaling import Features, Scale
from neyman.data.schema import Part, Schema
from neyman.data.space import Space
from neyman.data.support import Support
from neyman.files.saved.layouts import Layout, by_name, one_of, optional, record

SPACE = optional(Space.to_plain, Space.from_plain)
_PART = record(
    Part, "names labels may_miss may_be_infinite grid nominal", form=Layout(str.lower, str.capitalize)
)
SCHEMA = record(Schema, parts=by_name(_PART))
TABLE = record(Table, "values names labels row_shape")
ROWS = by_name(
    one_of(
        table=TABLE,
        sets=record(Sets, "values offsets names"),
        cells=record(Cells, "values offsets names grid"),
    )
)
SCALE = record(Scale, "origin unit warped mean spread")
FEATURES = record(Features, "numeric categories periods may_miss may_be_infinite", linear=SCALE, curved=SCALE)
SUPPORT = record(Support, "lower upper whiten landmarks reach", scale=SCALE, examples=ROWS)
DROPPED = record(Dropped, "reasons depends_on")
