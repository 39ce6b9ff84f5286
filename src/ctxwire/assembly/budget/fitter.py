"""Another path to `ctxwire.assembly.fitting.fitter.Fitter`."""

from ctxwire.assembly.fitting.fitter import Fitter

__all__ = ["Fitter"]
