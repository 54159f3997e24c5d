"""The built-in data-quality tasks, and the one mechanism behind them.

Each of the `tasks` says which rows are at fault and how to repair some of them. The `engine`
collects their keys, applies the guards and works through them in batches. A batch copies its rows
to the `journal` in the transaction that changes them, and an undo reads them from there. All three
reach the database through a `workspace`.
"""

from .tasks.check import Check, Range
from .tasks.directories import Directories
from .tasks.duplicates import Duplicates, Referrer
from .tasks.fill import Fill, Lookup
from .tasks.mappings import Mappings
from .tasks.orphans import Orphans
from .tasks.purge import Purge
from .tasks.rollup import Rollup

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
