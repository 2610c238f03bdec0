"""Which certificates an endpoint trusts."""

import ssl
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from trunkline.federation.settings import File


def trusting(ca_file: Path | None) -> ssl.SSLContext:
    """That authority alone, or without one, the system's."""
    return ssl.create_default_context(cafile=ca_file)


def _check(path: Path) -> Path:
    try:
        trusting(path)
    except ssl.SSLError:
        raise ValueError(f"{path} holds no certificate in PEM form") from None
    return path


CaFile = Annotated[File, AfterValidator(_check)]
