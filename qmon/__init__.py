"""A desktop monitor for GPU acquisition pipelines.

The public interface is the command line, its JSON and the file formats, with `qmon.tracer` for a lab's own program
and `qmon.plugin` for digitisers. Every other module is internal.
"""

__version__ = "0.1.0"
__all__ = ["__version__"]
