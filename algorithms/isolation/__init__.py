"""Classical isolation (arXiv:2511.11487, sections 2 and 4.1) and the prompt selection (appendix B)."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
