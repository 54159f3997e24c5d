"""From the config file to validated blueprints of components, which `containers.py` builds.

config      the file's shape, and how it is read
variables   its ${PLACEHOLDERS}
modules     the user's modules beside it
planner     a blueprint for each table with a `type`, by way of
  registry    the class or function that the `type` names
  fit         whether that can play its role
  needs       what its constructor asks for
  services    which of the user's services that is
checked     the same validation, for a component that is built by hand
describing  the blueprint of such a component
mistakes    how all of these tell what is wrong
reference   the JSON Schema and the manual's reference, from the same sources
"""
