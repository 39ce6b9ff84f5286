"""The names under which `conversation/store.py` imports these."""

from ctxwire.model.compressors import Compressor, check_compressors

__all__ = ["Compressor", "check_compressors"]
