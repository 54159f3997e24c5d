"""The bulk encodings that databases and files share. Importing this package loads no Arrow."""

ARROW_TEXT = "arrow-text"
"""A page has `columns`, each an Arrow array of text. See `arrow_text`."""
