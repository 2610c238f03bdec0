"""AMQP values to bytes and back. `types` says which Python type stands for which AMQP type."""

from trunkline.amqp.decoder import decode, skip
from trunkline.amqp.encoder import encode

__all__ = ["decode", "encode", "skip"]
