import pytest

from tests.system.interop.programs import SCENARIOS, play

pytestmark = pytest.mark.servers


@pytest.mark.parametrize("scenario", [*SCENARIOS, "processor", "large"])
def test_scenario(java, server, scenario, name):
    play(java, server, f"Scenarios.{scenario}", name)


@pytest.mark.parametrize("scenario", ["send", "websocket"])
def test_over_tls(java, server, scenario, name):
    play(java, server, f"Scenarios.{scenario}", name, tls=True)


def test_the_sdk_and_jms_read_each_others_messages(java, server, name):
    play(java, server, "Jms.exchange", name)
