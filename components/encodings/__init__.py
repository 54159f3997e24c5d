"""The bulk encodings that databases and files share. Importing this package loads no Arrow."""

import os

# Arrow's own allocator keeps tens of megabytes for each thread.
os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")

ARROW_TEXT = "arrow-text"
"""A page has `columns`, each an Arrow array of text. See `arrow_text`."""
