"""Databases behind the interfaces that the broker declares."""
