"""JAX 0.10 on the CPU aborts while it compiles this convolution's input gradient.

The image is lower than the kernel, and is padded and strided.
"""

import jax
import jax.numpy as jnp

x, weight = jnp.ones((1, 4, 1, 10)), jnp.ones((4, 4, 2, 2))
y, pullback = jax.vjp(lambda x: jax.lax.conv_general_dilated(x, weight, (2, 2), [(1, 1)] * 2), x)
jax.jit(lambda pullback, dy: pullback(dy))(pullback, y)
print("It compiled.")
