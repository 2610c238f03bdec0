"""Two sides that have no history together, and each have an entity or a key of one name."""

from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping

from trunkline.federation.place import Place
from trunkline.federation.provision import side_by_side
from trunkline.remote.operator import RemoteKeys
from trunkline.remote.topology import RemoteTopology
from trunkline.servicebus.addresses import subscription_path
from trunkline.servicebus.atom import EntityReport
from trunkline.servicebus.catalogue_items import key_item
from trunkline.servicebus.connection_string import ROOT_KEY_NAME
from trunkline.servicebus.entities import SETTINGS, AuthorizationRule, Kind
from trunkline.servicebus.settings import Type
from trunkline.servicebus.task_entities import is_of_federation
from trunkline.topology.definitions import Definition, by_path
from trunkline.topology.documents import rules_document


async def second_prevails(first: Place, second: Place) -> bool:
    """The first side's settings and keys win, unless applications have only used the second."""
    return not await _is_used(first) and await _is_used(second)


async def replacements(winner: Place, loser: Place, ignored: Collection[str]) -> AsyncIterator[str]:
    """For a plan: what the loser gives up. `ignored` names keys, as items. No secret is shown."""
    kept, lost = await _definitions(winner), await _definitions(loser)
    owners: list[tuple[str, Iterable[AuthorizationRule], Iterable[AuthorizationRule]]] = []
    if not winner.path:
        owners.append(("", await _keys(winner), await _keys(loser)))
    for name in sorted(kept.keys() & lost.keys()):
        new, old = kept[name], lost[name]
        if is_of_federation(name) or is_of_federation(old.name):
            continue
        if parts := list(_differences(new, old)):
            yield f"replace at {loser.at(old.path)}, by {winner.endpoint}'s: {', '.join(parts)}"
        keys = new.description.authorization_rules, old.description.authorization_rules
        owners.append((old.path, *keys))
    for path, news, olds in owners:
        by_name = {key.name.lower(): key for key in news}
        for old_key in olds:
            new_key = by_name.get(old_key.name.lower())
            is_root = not path and old_key.name == ROOT_KEY_NAME
            if new_key is None or is_root or is_of_federation(old_key.name):
                continue
            parts = list(_key_differences(new_key, old_key))
            if parts and key_item(path, old_key.name) not in ignored:
                what = f"the {' and '.join(parts)} of the key {old_key.name}"
                yield f"replace at {loser.at(path)}, by {winner.endpoint}'s: {what}"


def _differences(new: Definition, old: Definition) -> Iterator[str]:
    for field, setting in SETTINGS.items():
        was, now = getattr(old.description, field), getattr(new.description, field)
        if was != now and setting.type is not Type.KEYS:
            yield f"{setting.name} ({setting.spell(was)} -> {setting.spell(now)})"
    if rules_document(new.rules) != rules_document(old.rules):
        yield "its rules"


def _key_differences(new: AuthorizationRule, old: AuthorizationRule) -> Iterator[str]:
    if new.rights != old.rights:
        yield "rights"
    if (new.primary_key, new.secondary_key) != (old.primary_key, old.secondary_key):
        yield "secrets"
    if new.messages_per_second != old.messages_per_second:
        yield "rate"


async def _definitions(place: Place) -> Mapping[str, Definition]:
    if not place.path:
        async with RemoteTopology(place.bus.endpoint) as topology:
            return (await topology.read()).entities
    admin = place.bus.admin  # the key may be the entity's own

    async def with_rules(each: EntityReport) -> Definition:
        path = subscription_path(place.path, each.name)
        return Definition(path, each.description, tuple(await admin.rules(path)))

    if (root := await admin.find(place.path)) is None:
        return {}
    below = await side_by_side(with_rules, await _subscriptions(place, root))
    return by_path([Definition(place.path, root.description), *below])


async def _keys(namespace: Place) -> list[AuthorizationRule]:
    async with RemoteKeys(namespace.bus.endpoint) as keys:
        return await keys.keys()


async def _is_used(place: Place) -> bool:
    """Whether anything was ever sent to it, or read from it."""
    admin = place.bus.admin

    async def is_used(root: EntityReport) -> bool:
        below = await _subscriptions(place, root)
        # AccessedAt takes the making of a subscription for a use of it, and of its topic.
        return (
            root.counts.accessed_ms > max((each.created_ms for each in below), default=0)
            or any(each.counts.accessed_ms > each.created_ms for each in below)
            or any(each.counts.total for each in (root, *below))
        )

    if place.path:
        found = await admin.find(place.path)
        return found is not None and await is_used(found)
    for listing in (admin.queues, admin.topics):
        roots = [each for each in await listing() if not is_of_federation(each.name)]
        if any(await side_by_side(is_used, roots)):
            return True
    return False


async def _subscriptions(place: Place, root: EntityReport) -> list[EntityReport]:
    is_topic = root.description.kind is Kind.TOPIC
    return await place.bus.admin.subscriptions(root.name) if is_topic else []
