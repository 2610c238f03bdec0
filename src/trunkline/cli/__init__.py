"""The commands: they read configuration and wire the parts together."""
