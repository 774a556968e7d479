"""Benchmarks for gpuseed: real data sets, and the libraries that it is compared with."""
