"""What a receiver of the official SDK sees after rules have run in a real server."""

from datetime import UTC, datetime, timedelta

import pytest
from azure.core.exceptions import HttpResponseError, ResourceNotFoundError
from azure.servicebus import ServiceBusMessage, ServiceBusSubQueue
from azure.servicebus.management import SqlRuleAction, SqlRuleFilter

from tests.support.waiting import DEADLINE_S


class Topic:
    def __init__(self, admin, client, name):
        self.admin, self.client, self.name = admin, client, name

    def subscribe(self, expression, action=None, parameters=None, **options):
        self.admin.create_subscription(self.name, "s", **options)
        self.admin.delete_rule(self.name, "s", "$Default")
        wanted = SqlRuleFilter(expression, parameters)
        action = action and SqlRuleAction(action)
        self.admin.create_rule(self.name, "s", "r", filter=wanted, action=action)

    def send(self, **fields):
        with self.client.get_topic_sender(self.name) as sender:
            sender.send_messages(ServiceBusMessage("body", **fields))

    def receive(self, **options):
        with self.client.get_subscription_receiver(self.name, "s", **options) as receiver:
            (message,) = receiver.receive_messages(max_wait_time=DEADLINE_S)
            return message

    def total(self):
        return self.admin.get_subscription_runtime_properties(self.name, "s").total_message_count


@pytest.fixture
def topic(server, name, request):
    with server.admin() as admin, server.client() as client:
        admin.create_topic(name, **getattr(request, "param", {}))
        yield Topic(admin, client, name)


def test_action_changes_the_copy(topic):
    action = "SET sys.Label = 'new'; SET sys.To = 'x'; SET sys.TimeToLive = '0:2:0'; REMOVE a"
    topic.subscribe("a = 1", f"{action}; SET b = b + 1; SET sys.ContentType = 'text/plain'")
    topic.send(subject="old", to="kept", application_properties={"a": 1, "b": 2})
    message = topic.receive()
    assert (message.subject, message.to, message.content_type) == ("new", "kept", "text/plain")
    assert message.application_properties == {b"b": 3, b"RuleName": b"r"}
    assert message.expires_at_utc - message.enqueued_time_utc == timedelta(minutes=2)
    assert str(message) == "body"


def test_typed_parameters(topic):
    parameters = {"@since": datetime(2020, 1, 1, tzinfo=UTC), "@short": timedelta(hours=1)}
    topic.subscribe("sys.EnqueuedTimeUtc > @since AND sys.TimeToLive < @short", None, parameters)
    topic.send(subject="lasting")
    topic.send(subject="fleeting", time_to_live=timedelta(minutes=30))
    assert (topic.receive().subject, topic.total()) == ("fleeting", 1)


@pytest.mark.parametrize("topic", [{}, {"enable_partitioning": True}], indirect=True)
def test_action_gives_the_copy_a_session(topic):
    topic.subscribe("1=1", "SET sys.SessionId = customer", requires_session=True)
    topic.send(application_properties={"customer": "ada"})
    assert topic.receive(session_id="ada").session_id == "ada"


@pytest.mark.parametrize(
    ("expression", "action", "reason"),
    [("1 / n = 1", None, "FilterException"), ("1=1", "SET n = 1 / n", "RuleActionException")],
)
def test_failure_is_dead_lettered(topic, expression, action, reason):
    topic.subscribe(expression, action)
    topic.send(application_properties={"n": 0})
    message = topic.receive(sub_queue=ServiceBusSubQueue.DEAD_LETTER)
    assert message.dead_letter_reason == reason
    assert message.dead_letter_error_description == "Attempted to divide by zero."
    assert message.application_properties[b"DeadLetterSource"] == b"FilteringEngine"


def test_failure_is_dropped_if_the_subscription_says_so(topic):
    topic.subscribe("1 / 0 = 1", dead_lettering_on_filter_evaluation_exceptions=False)
    topic.send()
    assert topic.total() == 0


def test_invalid_rule_is_refused(topic):
    with pytest.raises(HttpResponseError, match="error parsing the SQL expression"):
        topic.subscribe("flag")
    with pytest.raises(ResourceNotFoundError):
        topic.admin.get_rule(topic.name, "s", "r")
