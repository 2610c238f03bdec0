"""Mirrored namespaces under faults: `world` runs them, and `model` judges what clients learnt."""
