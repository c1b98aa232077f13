"""The release. It is part of every digest, so a new release makes its tables and models anew."""

__version__ = "0.1.0"
