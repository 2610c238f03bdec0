"""The how-to's programs, as they are printed."""

import asyncio
import os
import re
import sys
from pathlib import Path

HOWTO = Path(__file__).parents[2] / "docs/howto/reach-a-service-behind-a-firewall.md"


async def test_the_service_answers_the_caller(start_relay):
    eu, us = await start_relay("eu"), await start_relay("us")
    service, caller = re.findall(r"```python\n(.*?)```", HOWTO.read_text(), re.DOTALL)

    def run(program):
        env = os.environ | {"EU_BUS": eu.text, "US_BUS": us.text}
        pipe = asyncio.subprocess.PIPE
        return asyncio.create_subprocess_exec(sys.executable, "-c", program, env=env, stdout=pipe)

    serving = await run(service)
    try:
        await eu.until_listeners("till", 1)
        output, _ = await (await run(caller)).communicate()
    finally:
        serving.kill()
        await serving.wait()
    assert output.decode().splitlines() == ["GET /stock: 0 bytes", "POST /sales: 9 bytes"]
