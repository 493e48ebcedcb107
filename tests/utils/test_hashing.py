import jax
import numpy as np

from pathrl.utils.hashing import next_noise


def test_a_chain_of_noise_is_standard_normal_and_uncorrelated():
    keys, noise = jax.lax.scan(lambda key, _: next_noise(key, (400,)), np.zeros(2, np.uint32), length=500)
    noise, error = np.asarray(noise, np.float64), 4 / np.sqrt(noise.size)
    assert keys.dtype == np.uint32
    assert abs(noise.mean()) < error
    assert abs(noise.var() - 1) < 2 * error
    assert abs((abs(noise) > 1.96).mean() - 0.05) < error
    for one, other in ((noise[1:], noise[:-1]), (noise[:, 1:], noise[:, :-1]), (noise[1:, 1:], noise[:-1, :-1])):
        assert abs((one * other).mean()) < error
