"""The entities of a run and their clients. Each workload says where its messages must end up."""

from collections.abc import Callable
from dataclasses import dataclass

from tests.simulation import clients
from tests.simulation.sites import Federator, Site
from trunkline.federation.lease import LEASE_QUEUE, LEASE_QUEUE_DESCRIPTION
from trunkline.servicebus.entities import EntityDescription, Kind
from trunkline.servicebus.rule_descriptions import CorrelationFilter, Rule, SqlAction, SqlFilter

DEAD = "/$DeadLetterQueue"
LOCK_MS = 5000
_OFTEN = 2000  # deliveries that no run reaches


@dataclass
class Route:
    site: Site
    entry: str
    places: Callable[[str | None], list[str]]  # by the message's subject
    sessions: bool = False
    partitioned: bool = False  # anywhere on the way
    ordered: bool = True
    expires: bool = False

    @property
    def keys(self):
        return ["a", "b", "c"] if self.sessions else ["a", "b", None]

    def keeps_order(self, key):
        return self.ordered and (key is not None or not self.partitioned)


async def _create(site, path, kind=Kind.QUEUE, rule=None, **settings):
    if kind is not Kind.TOPIC:
        settings = {"lock_duration_ms": LOCK_MS, "max_delivery_count": _OFTEN} | settings
        if site.random.random() < 0.25:  # no client may notice, and it must all go in the end
            settings["keep_completed_ms"] = 2000
    await site.administration.create(path, EntityDescription(kind, **settings), rule)


def _consume(world, site, path, sessions=False, verdicts=()):
    kind = clients.SessionConsumer if sessions else clients.Consumer
    for _ in range(world.random.randint(1, 2)):
        world.add(kind(world, site, path, path, verdicts))


def _consume_dead_letters(world, site, place, path):
    world.add(clients.Consumer(world, site, place, path + DEAD))


async def _federate(world, site, far, table):
    if not site.catalogue.find(LEASE_QUEUE):
        await site.administration.create(LEASE_QUEUE, LEASE_QUEUE_DESCRIPTION)
    for number in range(world.random.randint(1, 2)):
        nodes = (world.random.choice(site.nodes), far.nodes[0])
        world.programs.append(Federator(world.loop, f"{far.name}-runner-{number}", *nodes, table))


async def queue(world, site):
    """Every way to settle, with expiry, retry delays and a low limit on deliveries."""
    partitioned = world.chance(0.3)
    await _create(
        site,
        "queue",
        enable_partitioning=partitioned,
        max_delivery_count=3,
        dead_letter_on_expiry=True,
        retry_delay_ms=world.random.choice([None, 300]),
    )
    _consume(world, site, "queue", verdicts=["dead_letter", "defer"])
    _consume_dead_letters(world, site, "queue", "queue")
    world.add(clients.DeferredConsumer(world, site, "queue", "queue"))
    return Route(site, "queue", lambda _: ["queue"], False, partitioned, expires=True)


async def sessions(world, site):
    partitioned = world.chance(0.3)
    await _create(site, "sessions", requires_session=True, enable_partitioning=partitioned)
    _consume(world, site, "sessions", True, ["dead_letter"])
    _consume_dead_letters(world, site, "sessions", "sessions")
    return Route(site, "sessions", lambda _: ["sessions"], True, partitioned)


async def topic(world, site):
    """One subscription takes everything. The other has a filter and an action, and forwards."""
    partitioned, in_sessions = world.chance(0.3), world.chance(0.3)
    everything, rule = "topic/Subscriptions/all", CorrelationFilter(label="red")
    await _create(site, "topic", Kind.TOPIC, enable_partitioning=partitioned)
    await _create(site, "reds")
    await _create(site, everything, Kind.SUBSCRIPTION, requires_session=in_sessions)
    red = Rule("red", rule, SqlAction("SET seen = 1"))
    await _create(site, "topic/Subscriptions/red", Kind.SUBSCRIPTION, red, forward_to="reds")
    _consume(world, site, everything, in_sessions)
    _consume(world, site, "reds")

    def places(subject):
        return [everything, "reds"] if subject == "red" else [everything]

    return Route(site, "topic", places, in_sessions, partitioned)


async def wide_topic(world, site):
    """More subscriptions than a slow machine serves in a step. Three are read; the rest expire."""
    partitioned = world.chance(0.2)
    rule = Rule("any", SqlFilter("sys.Label LIKE '%e%'")) if world.chance(0.3) else None
    paths = [f"wide/Subscriptions/s{number}" for number in range(41)]
    await _create(site, "wide", Kind.TOPIC, enable_partitioning=partitioned)
    for path in paths:
        ttl_ms = None if path in paths[::20] else 1000
        await _create(site, path, Kind.SUBSCRIPTION, rule, default_ttl_ms=ttl_ms)
    for path in paths[::20]:
        world.add(clients.Consumer(world, site, path, path))
    return Route(site, "wide", lambda _: paths[::20], False, partitioned)


async def forwarding(world, site):
    """Two hops, to a queue that sometimes refuses."""
    first, middle, last = (world.chance(0.25) for _ in range(3))
    in_sessions = world.chance(0.3)
    await _create(site, "last", enable_partitioning=last, requires_session=in_sessions)
    await _create(site, "middle", enable_partitioning=middle, forward_to="last")
    await _create(site, "first", enable_partitioning=first, forward_to="middle")
    _consume(world, site, "last", in_sessions)
    _consume_dead_letters(world, site, "last", "middle")
    world.refusing = (site, "last")
    return Route(site, "first", lambda _: ["last"], in_sessions, first or middle or last)


async def transactions(world, site):
    partitioned = world.chance(0.3)
    await _create(site, "orders", enable_partitioning=partitioned)
    await _create(site, "invoices", enable_partitioning=world.chance(0.3))
    for _ in range(world.random.randint(1, 2)):
        world.add(clients.Transactor(world, site, "orders", "invoices"))
    _consume(world, site, "invoices")
    return Route(site, "orders", lambda _: ["orders"], False, partitioned)


async def spanning(world, site):
    """JMS's transactions, from any partitions to a queue that sometimes refuses and a topic."""
    partitioned, bills, ledger = world.chance(0.6), world.chance(0.3), world.chance(0.3)
    in_sessions, entries = world.chance(0.3), "ledger/Subscriptions/all"
    await _create(site, "work", enable_partitioning=partitioned)
    await _create(site, "bills", enable_partitioning=bills, requires_session=in_sessions)
    await _create(site, "ledger", Kind.TOPIC, enable_partitioning=ledger)
    await _create(site, entries, Kind.SUBSCRIPTION)
    routes = [
        Route(site, "bills", lambda _: ["bills"], in_sessions, bills),
        Route(site, "ledger", lambda _: [entries], False, ledger),
    ]
    for _ in range(world.random.randint(1, 2)):
        world.add(clients.JmsSession(world, site, "work", routes))
    _consume(world, site, "bills", in_sessions)
    _consume(world, site, entries)
    world.refusing = (site, "bills")
    return Route(site, "work", lambda _: ["work"], False, partitioned)


async def selectors(world, site):
    """Each subject has its consumers, so a search that misses a message leaves it there."""
    partitioned = world.chance(0.3)
    await _create(
        site,
        "mixed",
        enable_partitioning=partitioned,
        dead_letter_on_expiry=True,
        retry_delay_ms=world.random.choice([None, 300]),
    )
    for subject in ["red", "blue", *world.random.choice([[], ["red"], ["green"]])]:
        world.add(clients.SelectingConsumer(world, site, "mixed", subject, ["dead_letter"]))
    if world.chance(0.2):
        _consume(world, site, "mixed")
    _consume_dead_letters(world, site, "mixed", "mixed")
    return Route(site, "mixed", lambda _: ["mixed"], False, partitioned, expires=True)


async def duplicates(world, site):
    await _create(
        site,
        "once",
        enable_partitioning=world.chance(0.3),
        requires_duplicate_detection=True,
        duplicate_window_ms=86_400_000,
    )
    _consume(world, site, "once")
    return Route(site, "once", lambda _: ["once"])


async def federation(world, site):
    """One or two runners move a queue's messages to another namespace."""
    far = world.add_site("far", 1)
    source, target, in_sessions = world.chance(0.25), world.chance(0.25), world.chance(0.5)
    source_sessions = in_sessions and world.chance(0.6)
    await _create(site, "export", enable_partitioning=source, requires_session=source_sessions)
    await _create(far, "import", enable_partitioning=target, requires_session=in_sessions)
    await _federate(world, site, far, 'from = "near/export"\nto = "far/import"')
    _consume(world, far, "import", in_sessions)
    return Route(site, "export", lambda _: ["import"], in_sessions, source or target, in_sessions)


WORKLOADS = [
    queue,
    sessions,
    topic,
    wide_topic,
    forwarding,
    transactions,
    spanning,
    selectors,
    duplicates,
    federation,
]


async def set_up(world, site, workload):
    route = await workload(world, site)
    kind = clients.Repeater if workload is duplicates else clients.Producer
    for _ in range(world.random.randint(1, 2)):
        world.producers.append(world.add(kind(world, route)))
    if world.chance(0.2):
        world.add(clients.Trespasser(world, route))
