"""Inclusive multivariate isolation (arXiv:2511.11487): features, scoring, training and evaluation."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
