"""A desktop monitor for GPU acquisition pipelines.

The public interface is the command line, its JSON and the file formats. Of the Python names, only those in `__all__`
here are public.
"""

__version__ = "0.1.0"
__all__ = ["__version__"]
