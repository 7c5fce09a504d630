"""Runs `fit` on tables that are tiny, huge and wide, for docs/fit.md."""

import jax
import jax.numpy as jnp
import numpy as np
from scipy.stats import multivariate_normal

import jaxrfde as rf
from experiments.harness import cached, data_file, options, print_table, processor_time
from experiments.timings import curved_table

KEY = jax.random.key(0)


def cost(n: int, d: int) -> dict[str, float]:
    """Memory is the compiled program's arguments, scratch and result."""
    jax.clear_caches()
    x = jnp.asarray(curved_table(n, d))
    fit, compiling = processor_time(lambda: jax.jit(rf.fit).lower(KEY, x).compile())
    sizes = fit.memory_analysis()
    size = sizes.argument_size_in_bytes + sizes.temp_size_in_bytes + sizes.output_size_in_bytes
    return {
        "seconds": processor_time(lambda: fit(KEY, x))[1],
        "compiling": compiling,
        "bytes": size,
    }


def mnist(images: np.ndarray) -> dict[str, float]:
    """Dequantised pixels in [0, 256). The Gaussian's ridge is searched on validation rows."""
    rng = np.random.default_rng(0)
    x = rng.permutation(images) + rng.uniform(size=images.shape)
    train, valid, test = np.split(x, [4000, 4500])
    mean, covariance = train.mean(0), np.cov(train.T)
    ridges = np.geomspace(0.01, 1e4, 13)
    gaussians = (multivariate_normal(mean, covariance + ridge * np.eye(784)) for ridge in ridges)
    best = max(gaussians, key=lambda gaussian: gaussian.logpdf(valid).mean())
    model, seconds = processor_time(lambda: rf.fit(KEY, train))
    ours = float(rf.log_prob(model, test).mean())
    return {"fit": ours, "gaussian": best.logpdf(test).mean(), "seconds": seconds}


def main() -> None:
    folder = options(__doc__, has_quick=False).data

    def row(n: int) -> list[str]:
        result = cached(f"extremes/{n}", lambda: cost(n, 8))
        figures = result["seconds"], result["compiling"], result["bytes"] / 1e6
        return [f"{n:,}", *(f"{figure:.1f}" for figure in figures)]

    sizes = [300, 3000, 30_000, 300_000, 3_000_000]
    print_table(["Rows, d = 8", "Fit, s", "Compiling, s", "Memory, MB"], map(row, sizes))
    images = np.load(data_file(folder, "images/mnist_5k.npz"))["X"]
    result = cached("extremes/mnist", lambda: mnist(images))
    print(
        "MNIST: {fit:.0f} nats a row in {seconds:.0f} s; the Gaussian, {gaussian:.0f}".format(
            **result
        )
    )


if __name__ == "__main__":
    main()
