"""Putting a manifest into a draft: at a start, for `trunkline apply`, and to try a plan out."""

from collections.abc import Iterable
from dataclasses import replace

from trunkline.model.admin.draft import Draft
from trunkline.model.admin.pacing import paced
from trunkline.model.catalogue import Catalogue, Change, Entity, Identity
from trunkline.servicebus.entities import Kind
from trunkline.topology.declarations import Declaration, Manifest, blaming
from trunkline.topology.definitions import Definition, Traits, maker_of
from trunkline.topology.planning import Plan, changed_keys, wanted, without_twins


def definition_of(entity: Entity) -> Definition:
    maker = maker_of(entity.path, entity.description)
    is_mirrored = bool(entity.mirror and entity.mirror.links and not entity.mirror.whole)
    return Definition(entity.path, entity.description, entity.rules, maker, is_mirrored)


async def declare(
    draft: Draft, manifest: Manifest, premium: bool = False, deletions: Iterable[str] = ()
) -> list[str]:
    """Returns the paths of the entities that were there, and that it changes."""
    async for path in paced(deletions):
        draft.delete(path)
    declared, changed = [], []
    async for each in paced(without_twins(manifest.declarations)):
        old = draft.find(each.path)
        with blaming(each.where, manifest.respell):
            new = await _declare(draft, each, old, Traits(premium), manifest.premium)
        declared.append((each, new))
        if old is not None and new is not old:
            changed.append(new.path)
    async for each, entity in paced(declared):
        with blaming(each.where, manifest.respell):
            draft.check_targets(entity)
    if keys := changed_keys(draft.keys, manifest.keys):
        draft.put_keys(keys)
    return changed


async def rehearse(plan: Plan) -> None:
    """Raises what the namespace would, by carrying the plan out on a copy of its catalogue."""
    ids = {path: number for number, path in enumerate(plan.present.entities, 1)}
    entities = tuple(
        Entity(
            ids[path],
            each.path,
            each.description,
            () if each.kind is Kind.HYBRID_CONNECTION else (0,),
            ids.get((each.topic or "").lower()),
            each.rules,
        )
        for path, each in plan.present.entities.items()
    )
    catalogue = Catalogue(Identity())
    keys = tuple(replace(key, primary_key="-", secondary_key="-") for key in plan.present.keys)
    catalogue.apply(Change(1, len(ids) + 1, entities, keys=keys))
    deletions = [each.entity.path for each in plan.deletions]
    await declare(Draft(catalogue, 0), plan.manifest(), deletions=deletions)


async def _declare(
    draft: Draft, declaration: Declaration, old: Entity | None, traits: Traits, premium: bool | None
) -> Entity:
    before = None if old is None else definition_of(old)
    after = wanted(declaration, before, traits, premium)
    if old is not None and after is before:
        return old
    former = {rule.name.lower(): rule for rule in old.rules} if old else {}
    rules = [
        draft.resolve_rule(rule, former.get(rule.name.lower())) async for rule in paced(after.rules)
    ]
    return draft.declare(declaration.path, after.description, rules)
