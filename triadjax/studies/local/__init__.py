"""Local warnings for a user's own network. They describe one parameter vector and one batch, and are no verdicts."""

from triadjax.studies.local.spectrum import local_spectra, local_spectrum

__all__ = ["local_spectra", "local_spectrum"]
