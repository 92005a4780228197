"""The programs that come with stanflow, their own data, and their default priors.

A program states its defaults itself, in `// @default` comments on its data declarations, so a
copy of it behaves as the original does.
"""

from stanflow.library.catalogue import data_path, description, name_of, names, path
from stanflow.library.resolving import resolve

__all__ = ["data_path", "description", "name_of", "names", "path", "resolve"]
