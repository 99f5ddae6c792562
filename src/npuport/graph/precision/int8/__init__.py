"""Quantizes a graph: which nodes can run in INT8, and the QuantizeLinear pairs that say so to a target."""
