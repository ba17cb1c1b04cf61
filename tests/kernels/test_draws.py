import jax
import numpy as np

from mrjax.kernels.numerics import draws


def test_the_streams_are_those_of_jax_random(x64):
    @jax.jit
    def both(key):
        theirs = jax.random.wrap_key_data(key, impl="threefry2x32")
        ours = draws.uniform(key, 500), draws.normal(key, 500)
        return ours, (jax.random.uniform(theirs, (500,)), jax.random.normal(theirs, (500,)))

    for seed in (0, 7, 2**32 - 1):
        ours, theirs = both(draws.keys(seed, 3)[2])
        np.testing.assert_array_equal(ours[0], theirs[0])
        np.testing.assert_allclose(ours[1], theirs[1], rtol=1e-13)
