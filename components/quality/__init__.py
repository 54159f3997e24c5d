"""The built-in data-quality tasks, a file each, over one mechanism.

A `task` says which rows are at fault and what to do with some of them. Its `repair` collects
their keys, applies the guards and works through them. Each `batch` copies rows to the `journal`
and changes them in one transaction, as `steps` that `undo` takes back.
"""

from .check import Check, Range
from .directories import Directories
from .duplicates import Duplicates, Referrer
from .fill import Fill, Lookup
from .mappings import Mappings
from .orphans import Orphans
from .purge import Purge
from .rollup import Rollup

__all__ = [
    "Check",
    "Directories",
    "Duplicates",
    "Fill",
    "Lookup",
    "Mappings",
    "Orphans",
    "Purge",
    "Range",
    "Referrer",
    "Rollup",
]
