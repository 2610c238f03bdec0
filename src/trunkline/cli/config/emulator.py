"""`--emulator Config.json`: the file of Microsoft's emulator, read as it is."""

from functools import partial
from pathlib import Path

from trunkline.cli.config.file import Config, read_document

FILE_BYTES_MAX = 1024 * 1024


def read_emulator_config(path: Path) -> Config:
    import json5  # the official sample has comments

    from trunkline.cli.config.emulator_json import to_config  # pydantic takes long to import

    parse = partial(json5.loads, allow_duplicate_keys=False)
    return to_config(path, read_document(path, parse, FILE_BYTES_MAX))
