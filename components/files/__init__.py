"""What the file reader, the file writer and the HTTP reader share: formats and types.

Every format is read into columns of text (`spool`), whose types are then settled (`typed`), and
is written from such columns. Only `layout`, `templates`, `formats` and `filesystems` are light
enough to import before a run.
"""
