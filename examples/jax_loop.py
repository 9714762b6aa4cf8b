"""JAX, which needs one call: it reads no variable for its process count."""

import jax
import jax.numpy as jnp
from jax.experimental.multihost_utils import process_allgather

import rankbind.jax

rankbind.jax.initialize()


def loss(weight, x):
    return jnp.mean((weight * x - 3 * x) ** 2)


rank, size = jax.process_index(), jax.process_count()
weight = jnp.zeros(())
for x in (jnp.arange(24.0) / 24)[rank::size].reshape(-1, 2):
    weight -= 0.5 * process_allgather(jax.grad(loss)(weight, x)).mean()
print(f"rank {rank} of {size}: weight {weight:.4f}")
