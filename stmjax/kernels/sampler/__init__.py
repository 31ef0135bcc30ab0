"""The posterior of topics and proportions: `init` a chain, `run` it, and read its `proportions`."""

from stmjax.kernels.sampler.chain import Chain, init, proportions, run, sample_posterior

__all__ = ["Chain", "init", "proportions", "run", "sample_posterior"]
