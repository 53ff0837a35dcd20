"""The trained network of a `NeuralLikelihood`, with all that stands between it and the user's units."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np
from scipy.special import ndtr, ndtri

from neyman.data import Blocks, Table
from neyman.data.axes import Periodic
from neyman.data.blocks import SOLE
from neyman.data.measurements import Columns, Observed
from neyman.data.pairs import Conditions, Pairs, condition_values
from neyman.data.scaling import Features, Scale
from neyman.data.schema import Part
from neyman.data.space import Space
from neyman.models.atlas import Atlas
from neyman.models.foreign import tables_of
from neyman.models.neural import held_out
from neyman.nets.batches import BATCH, Batches
from neyman.nets.encoders import periods_of
from neyman.nets.forward import Forward, Shape, draw, normalised
from neyman.nets.training import History, Plan, train
from neyman.numerics import Array
from neyman.numerics.arrays import distinct_rows, flattened
from neyman.numerics.climbing import WithResiduals, climb, separate_summits, slopes
from neyman.numerics.forks import uses_jax
from neyman.numerics.samples import at_most
from neyman.numerics.threads import over_rows

MOST_COLUMNS = 1_000
MODES = 4  # the most that are kept for one observation
_GUESSES = 12
_CLIMBING = 8  # a low cost for each row, so that many share the last steps, which only a few still take
_ATLAS_DRAWS = 1 << 16


@dataclass(frozen=True, eq=False)
class Density:
    """A summary is a row of x itself, with the tables side by side."""

    network: Forward
    scale: Scale  # of θ
    periods: Array  # (d,) of θ, in its units; 0 for a parameter that is not periodic
    conditions: Conditions
    known: Array  # the places of the conditions in a summary
    known_features: Features | None
    columns: Columns  # the other places
    features: Features  # of a whole summary, for the atlas
    atlas: Atlas
    history: History
    misfit: float  # roughly, the nats that the held-out residuals leave unexplained

    def summarise(self, blocks: Blocks) -> Array:
        return np.hstack([block.values for block in blocks.values()], dtype=float)

    def score(self, theta: Array, summary: Array) -> Array:
        scaled = self.scale(theta)
        scores = np.prod(np.broadcast_shapes(theta.shape[:-1], summary.shape[:-1]))
        shared = not self.known.size and 64 <= scaled[..., 0].size < scores
        shape = self._shared_shape(scaled) if shared else self._shape(scaled, summary)
        return self.network.log_density(shape, self._observed(summary))

    def modes(self, summary: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
        """(modes, n, d) maxima in a box and their scores, from the highest down. An absent one has -∞."""
        first, same = distinct_rows(summary)
        summary, box = summary[first], self._box(lower, upper)
        f = self._with_residuals(summary)

        def guesses(rows: Array) -> Array:
            starts, promise = self.atlas.guesses(self.features(Table(summary[rows])).astype(float), _GUESSES)
            starts, own = starts.clip(*box), summary[rows, None]
            heights = self.network.log_density(
                self._shape(starts.astype(np.float32), own), self._observed(own)
            )
            return np.dstack([starts, heights, promise])

        def find(rows: Array) -> Array:
            starts = over_rows(lambda some: guesses(rows[some]), len(rows), 256)
            theta, heights = separate_summits(
                f, rows, starts[..., :-2], starts[..., -2], starts[..., -1], *box, MODES
            )
            found = np.concatenate([theta, heights[..., None]], axis=2).swapaxes(0, 1)
            return np.take_along_axis(found, np.argsort(-heights.T, axis=1)[..., None], axis=1)

        found = over_rows(find, len(summary), _CLIMBING).swapaxes(0, 1)
        theta, heights = self._unscaled(found[..., :-1], lower, upper), found[..., -1]
        # The climb was in single precision, and the statistic must be exactly 0 at the best fit.
        heights[0] = over_rows(lambda rows: self.score(theta[0, rows], summary[rows]), len(summary), 32)
        return theta[:, same], heights[:, same]

    def profile(self, starts: Array, summary: Array, top: Array, box: Space, free: list[int]) -> Array:
        """(n,) the highest scores that the `free` parameters reach. Those far below `top` are rough."""
        f, scaled, ends = self._with_residuals(summary), self.scale(starts), self._box(box.lower, box.upper)
        return over_rows(
            lambda rows: (
                climb(
                    partial(slopes, f, free=free), rows, scaled[rows].clip(*ends), *ends, free, top[rows]
                ).height
            ),
            len(starts),
            _CLIMBING,
        )

    def covariance(self, theta: Array, summary: Array) -> Array:
        """(n, d, d) from Fisher's information, in the units of θ."""
        f, scaled, free = self._with_residuals(summary), self.scale(theta), list(range(theta.shape[1]))
        curvature = slopes(f, np.arange(len(theta)), scaled, free).curvature
        slope = self.scale.slope(scaled)
        return np.linalg.inv(curvature) * slope[:, None] * slope[..., None]

    def draw(self, theta: Array, known: Array, rng: np.random.Generator) -> Array:
        summary = np.empty((len(theta), len(self.known) + len(self.columns.states)))
        summary[:, self.known] = known
        measured = np.delete(np.arange(summary.shape[1]), self.known)
        for rows in np.array_split(np.arange(len(theta)), len(theta) // 4_096 + 1):
            shape = self._shape(self.scale(theta[rows]), summary[rows])
            summary[np.ix_(rows, measured)] = self.columns.values(
                draw(self.network, shape, self.columns.rounded, rng)
            )
        return summary

    def inputs(self, scaled: Array, summary: Array) -> Array:
        if self.known_features is None:
            return scaled
        known = self.known_features(Table(summary[..., self.known].reshape(-1, len(self.known))))
        lead, *parts = flattened(scaled, known.reshape(*summary.shape[:-1], known.shape[1]))
        return np.hstack(parts).reshape(*lead, scaled.shape[-1] + known.shape[1])

    def _shape(self, scaled: Array, summary: Any) -> Shape:
        return self.network.shape(self.inputs(scaled, summary))

    def _shared_shape(self, scaled: Array) -> Shape:
        """A scan tests one set of θ against many runs of rows, so the last set's shape is kept."""
        last = vars(self).get("_last")
        if last is None or not np.array_equal(last[0], scaled):
            last = vars(self)["_last"] = scaled, self._shape(scaled, None)
        return last[1]

    def _observed(self, summary: Array) -> Observed:
        return self.columns(np.delete(summary, self.known, axis=-1) if self.known.size else summary)

    def _box(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        endless = self.periods > 0
        return np.where(endless, -np.inf, self.scale(lower)), np.where(endless, np.inf, self.scale(upper))

    def _unscaled(self, scaled: Array, lower: Array, upper: Array) -> Array:
        theta = self.scale.invert(scaled)
        turns = np.floor((theta - lower) / np.where(self.periods > 0, self.periods, np.inf))
        return (theta - turns * self.periods).clip(lower, upper)

    def _with_residuals(self, summary: Array) -> WithResiduals:
        observed = self._observed(summary[:, None])

        def f(rows: Array, points: Array) -> tuple[Array, Array]:
            shape = self.network.shape_nearby(self.inputs(points, summary[rows, None]))
            return self.network.with_residuals(shape, Observed(*(part[:, rows] for part in observed)))

        return f


@uses_jax
def train_density(
    pairs: Pairs, components: int, hidden: Any, max_steps: int | None, periodic: Any, seed: int
) -> Density:
    split_rng, held_rng, rng = np.random.default_rng(seed).spawn(3)
    held, training = held_out(pairs, split_rng)
    density = _untrained(pairs, components, hidden, periodic, rng)

    def encoded(blocks: Blocks) -> Blocks:
        summary = density.summarise(blocks)
        known = density.inputs(np.empty((len(summary), 0)), summary)
        return {
            SOLE: Table(
                np.column_stack([known, *(part.T for part in density._observed(summary))]).astype(np.float32)
            )
        }

    batches = Batches({SOLE: _AsItIs()}, density.scale, 32, 16)
    watched = held.sample(32_768)
    runs = batches.once(replace(watched, x=watched.x.map(encoded)), [None], held_rng)
    n = len(training)
    plan = Plan(
        rate=1e-2,
        decay=min(0.003 + 300 / training.independent, 0.5),
        l2=0.0,
        runs_per_round=int(np.clip(n // 3_000, 1, 4 * len(runs) + 2)),
        patience=int(np.clip(12 * n / BATCH, 128, 3000)),
        max_steps=max_steps or max(5_000, 20 * n // BATCH),
        rotated=True,
        warm_steps=1,
        repeats=len(runs) * batches.rows / watched.independent,
    )
    endless = batches.endless(replace(training, x=training.x.map(encoded)), [None], rng)
    caution = np.full((32, 1), 1 / np.sqrt(training.independent), np.float32)
    endless, runs = ((*run, caution) for run in endless), [(*run, 0 * caution) for run in runs]
    network, history, _ = train(density.network, _loss, endless, runs, plan, lambda _: None)
    density = replace(density, network=network, history=history)
    return replace(
        density, atlas=_atlas(density, pairs, rng), misfit=_misfit(density, held.sample(8_000), rng)
    )


class _AsItIs:
    def pack(self, block: Table, steps: int) -> Array:
        return block.values.reshape(steps, BATCH, -1)

    def known(self, block: Table) -> Array:
        return block.values


def _loss(network: Forward, batch: Any, warm: Any, fade: Any) -> tuple[Any, Any]:
    theta, packed, caution = batch
    known, observed = jnp.split(packed[SOLE], [len(network.direct) - theta.shape[1]], axis=1)
    shape = network.shape(jnp.concatenate([theta, known], axis=1))
    loss = -jnp.mean(network.log_density(shape, Observed(*jnp.split(observed.T, 4))))
    return loss + caution[0] * network.complexity(shape), loss


def _untrained(
    pairs: Pairs, components: int, hidden: Any, periodic: Any, rng: np.random.Generator
) -> Density:
    parts = pairs.schema.parts
    sample = pairs.sample(int(np.clip(4e6 / pairs.x.numbers_a_row(), 4_000, 50_000)))
    x = np.hstack(
        [table.values for table in tables_of(sample.x.load(), "NeuralLikelihood").values()], dtype=float
    )
    places = [(key, i) for key, part in parts.items() for i in range(len(part.columns))]
    known = np.array([places.index(place) for place in pairs.conditions], dtype=int)
    measured = np.delete(np.arange(len(places)), known)
    if not 0 < len(measured) <= MOST_COLUMNS:
        raise ValueError(
            f"NeuralLikelihood models 1 to {MOST_COLUMNS:,} columns, and x has {len(measured):,} that are "
            "not known conditions. Use GaussianAnsatz."
        )
    angles = periods_of(periodic, pairs.schema)
    period = np.array([angles.get(key, {}).get(i, 0.0) for key, i in places])
    labels = [parts[key].labels.get(parts[key].columns[i]) for key, i in places]
    rare = np.hstack([[part.may_miss, *part.may_be_infinite] for part in parts.values()])

    def features(chosen: Array) -> Features:
        texts = {str(j): labels[j] for j in chosen if labels[j]}
        part = Part("Table", tuple(map(str, chosen)), texts, rare[0, chosen], rare[1:, chosen], ())
        turns = {i: period[j] for i, j in enumerate(chosen) if period[j]}
        return Features.of(Table(x[at_most(10_000, len(x))][:, chosen]), part, turns)

    columns = Columns.of(
        x[:, measured], np.array([bool(labels[j]) for j in measured]), rare[:, measured], period[measured]
    )
    period[measured], periods = columns.period, pairs.range.width * pairs.range.are(Periodic)
    scale, later = (
        Scale.of_parameters(sample.theta, pairs.range, False),
        dict[str, Any](network=None, atlas=None, history=None),
    )
    density = Density(
        scale=scale, periods=periods, conditions=pairs.conditions, known=known,
        known_features=features(known) if len(known) else None, columns=columns,
        features=features(np.arange(len(places))), misfit=0.0, **later,
    )  # fmt: skip
    inputs = density.inputs(scale(sample.theta), x)
    hidden = tuple(hidden or ((64, 64, 64) if inputs.shape[1] + len(measured) <= 24 else (128, 128)))
    network = Forward(inputs, density._observed(x), columns, periods / scale.unit, hidden, components, rng)
    return replace(density, network=network)


def _atlas(density: Density, pairs: Pairs, rng: np.random.Generator) -> Atlas:
    """From the model's own draws: half where the training θ lie, and half evenly over their range."""
    some = pairs.sample(20_000)
    scaled, known = density.scale(some.theta), condition_values(pairs.conditions, some.x.load())
    count = min(_ATLAS_DRAWS, int(2e6 / len(density.columns.states)), 4_096 * 4 ** scaled.shape[1])
    lower, upper = scaled.min(axis=0), scaled.max(axis=0)
    near = rng.normal(rng.choice(scaled, count // 2), (upper - lower) / 50).clip(lower, upper)
    scaled = rng.permutation(np.vstack([near, rng.uniform(lower, upper, near.shape)]))
    x = density.draw(density.scale.invert(scaled), known[rng.integers(len(known), size=len(scaled))], rng)
    inputs = density.inputs(scaled, x)
    if density.network.components > 1:  # θ and x are about normal only within one component
        component = density.network.terms(density.network.shape(inputs), density._observed(x))[0].argmax(
            axis=0
        )
        inputs = np.column_stack([inputs, 10 * component])
    return Atlas.of(inputs, len(lower), density.features(Table(x)).astype(float))


def _misfit(density: Density, held: Pairs, rng: np.random.Generator) -> float:
    """How far waves in the held-out residuals are from the means that independent normal ones give."""
    if density.network.components > 1:
        return 0.0
    summary = density.summarise(held.x.load())
    shape, observed = density._shape(density.scale(held.theta), summary), density._observed(summary)
    u, precision = density.network.residuals(shape, observed)
    ends = (
        normalised(u + (end - observed.value)[:, None] * precision, shape)[0][:, 0] for end in observed[1:3]
    )
    z = ndtri(np.clip(rng.uniform(*np.sort([*map(ndtr, ends)], axis=0)), 1e-9, 1 - 1e-9))
    z = np.where(observed.state == 0, z, rng.normal(size=z.shape))
    waves = np.zeros((40, len(z)))
    for wave in waves:  # each across one or two columns
        wave[rng.integers(len(z), size=2)] = 1.2 * rng.normal(size=2)
    real, ideal = (
        np.vstack([np.sin(waves @ v), np.cos(waves @ v)]) for v in (z, rng.normal(size=(len(z), 40_000)))
    )
    shift, spread = np.average(real, axis=1, weights=held.weights) - ideal.mean(axis=1), np.cov(ideal)
    inverse = np.linalg.inv(spread + 0.01 * np.eye(len(spread)))
    noise = np.trace(inverse @ spread) * (1 / held.effective_size + 1 / ideal.shape[1])
    return float(shift @ inverse @ shift - noise) / 2
