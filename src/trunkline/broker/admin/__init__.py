"""Changing the catalogue: `administration` commits a `draft` that has passed `entity_checks`."""
