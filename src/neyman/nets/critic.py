"""A network T(x, θ), and its loss on one batch."""

from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from neyman.nets.encoders import Trunk
from neyman.nets.layers import MLP
from neyman.nets.losses import LOSSES, tempered


class Critic(eqx.Module):
    trunk: Trunk
    head: Any
    slope: MLP | None = None  # D(x): it exists only in training, and is faded to exactly zero


@dataclass(frozen=True)
class Objective:
    """`loss` names a contrast between true and other θ, or is None for plain maximum likelihood."""

    loss: str | None
    group: int = 1
    l1: float = 0.0
    trace: float = 0.002  # of the density, that stays in the loss after the warm-up
    plainness: float = 1.0  # how much the head's own penalty counts

    def _table(self, head: Any, others: Any, summary: Any) -> Any:
        """(group, groups, group) scores, in whichever layout XLA runs faster."""
        if others.shape[-1] == 1:
            return head.score(others, summary.reshape(1, -1, self.group, summary.shape[1]))
        each = jnp.repeat(others[:, :, 0], self.group, axis=1)
        return jax.vmap(head.score, (0, None))(each, summary).reshape(self.group, -1, self.group)

    def __call__(self, critic: Critic, batch: Any, warm: Any, fade: Any) -> tuple[Any, Any]:
        """The loss, and its part -log p(θ|x). `warm` falls to 0 as training starts; `fade`, as it ends."""
        theta, packed = batch
        features = critic.trunk(packed)
        summary = critic.head.summarise(features)
        density_loss = jnp.mean(tempered(critic.head.density_loss(theta, summary), 8.0 + 2 * theta.shape[1]))
        if self.loss is None:
            return density_loss, density_loss

        others = jnp.moveaxis(theta.reshape(-1, self.group, theta.shape[1]), 1, 0)[:, :, None]
        table = self._table(critic.head, others, summary)
        penalty = self.plainness * critic.head.penalty(summary)
        if critic.slope is not None:
            slope = critic.slope(features).reshape(-1, self.group, theta.shape[1])
            centre = critic.head.peaks(summary).centre[:, 0].T.reshape(slope.shape)
            table = table + fade * jnp.sum((others - centre) * slope, axis=-1)
            penalty += self.l1 * jnp.mean(jnp.abs(slope))
        own = jnp.sum(table * jnp.eye(self.group)[:, None], axis=0)
        # The density starts the peaks in the right place. A trace of it stays, to steer a likelihood so
        # sharp that no other θ competes; the prior that it carries is then negligible.
        contrast = LOSSES[self.loss](own, table)
        return (1 - 0.9 * warm) * contrast + (warm + self.trace) * density_loss + penalty, density_loss
