"""The model of `fit`: a mean of chains, each of which models the columns one by one."""
