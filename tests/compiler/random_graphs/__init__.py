"""Seeded random graphs, fitted under random limits and compared with the original in ONNX Runtime.

`graph` builds a model step by step, from the steps in `images`, `windows`, `sequences`, `attention`, `stretches` and
`control`. `jobs` picks what to ask of `fit`, `oracle` judges the result, and `runner` survives crashes.
"""
