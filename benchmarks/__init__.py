"""Trunkline beside other brokers, under one load generator. See `python -m benchmarks --help`."""
