"""A deployment's template, evaluated. That can take seconds, so all of this runs on a thread.

It reads the catalogue only by single look-ups, which need no lock.
"""

import json
import re
from dataclasses import dataclass, field, replace
from typing import Any

from trunkline.gateway.resource_manager import namespaces
from trunkline.gateway.resource_manager.calls import object_in, part, read_object, text_of
from trunkline.gateway.resource_manager.ids import ResourceId, read_path, shape_of
from trunkline.gateway.resource_manager.inventory import id_of
from trunkline.gateway.resource_manager.view import View
from trunkline.servicebus.errors import BusError
from trunkline.templates import parameters
from trunkline.templates.deployment import Deployment, Environment, Resource
from trunkline.templates.manifests import manifest_of
from trunkline.templates.resources import KEYS, KINDS, NAMESPACE, NETWORK_RULES, RULE
from trunkline.templates.values import Failed
from trunkline.topology.declarations import Manifest, mistake
from trunkline.topology.documents import Document

OUTPUT_BYTES_MAX = 128 * 1024

_SUPPORTED = {kind: shape_of(kind) for kind in (NAMESPACE, NETWORK_RULES, RULE, *KINDS, *KEYS)}
_SECURE_TYPES = {"securestring": "SecureString", "secureobject": "SecureObject"}
_PARTS = ("location", "tags", "sku", "properties")
# `az` splices the file's text into its request, under a name without quotes.
_BARE_NAME = re.compile(r'"(?:[^"\\]++|\\.)*+"?|(, template:)', re.DOTALL)


@dataclass(frozen=True)
class Submission:
    """What a client has sent."""

    template: Any
    values: dict[str, Any]  # of parameters, which may be secret
    environment: Environment


@dataclass(frozen=True)
class Evaluated:
    submission: Submission
    manifest: Manifest
    resources: list[ResourceId]
    # The namespace, and then its network rules, each with its JSON.
    settings: list[tuple[ResourceId, Document]]
    has_outputs: bool


@dataclass
class LookUp:
    """Answers `reference` and `listKeys` from the catalogue."""

    view: View
    unknown: frozenset[tuple[str, ...]] = frozenset()  # by `ResourceId.identity`
    answered: set[tuple[str, ...]] = field(default_factory=set)
    shown_keys: dict[ResourceId, None] = field(default_factory=dict)

    def __call__(self, function: str, text: str) -> Document | None:
        shape, resource, _ = read_path(text.strip("/").split("/"))
        own = self.view.namespace
        if shape != _SUPPORTED.get(resource.type) or own is None:
            return None
        if resource.names[0].lower() != id_of(own).name.lower():
            return None
        resource = replace(resource, group=id_of(own).group)
        if function == "listkeys" and resource.type in KEYS:
            if secrets := self.view.secrets(resource):
                self.shown_keys[resource] = None
            return secrets
        if function != "reference" or resource.identity in self.unknown:
            return None
        if found := self.view.show(resource):
            self.answered.add(resource.identity)
        return found


def evaluate(content: bytes, environment: Environment, look_up: LookUp) -> Evaluated:
    submission = _read(content, replace(environment, look_up=look_up))
    evaluated = _evaluate(submission)
    # What the template itself deploys must be read as it will be, and not as it is.
    declared = frozenset(each.identity for each in evaluated.resources)
    if look_up.answered & declared:
        look_up.unknown = declared
        evaluated = _evaluate(submission)
    return evaluated


def outputs_of(submission: Submission, look_up: LookUp) -> tuple[Document, list[str]]:
    """Once it is deployed, so nothing can be refused any more: with why any is missing."""
    environment = replace(submission.environment, look_up=look_up)
    outputs: Document = {}
    remarks: list[str] = []
    try:
        deployment = Deployment(submission.template, submission.values, environment)
        for name, output in deployment.each_output():
            if isinstance(output, Failed):
                remarks.append(f"The output '{name}' is left out. {output.description}")
                continue
            kind = output["type"]
            outputs[name] = output | {"type": _SECURE_TYPES.get(kind, kind.title())}
        if len(json.dumps(outputs)) > OUTPUT_BYTES_MAX:
            raise mistake(f"They have more than {OUTPUT_BYTES_MAX:,} bytes.")
    except BusError as error:
        return {}, [f"The outputs are left out. {error.description}"]
    return outputs, remarks


def _read(content: bytes, environment: Environment) -> Submission:
    text = text_of(content)
    if bare := next((each for each in _BARE_NAME.finditer(text) if each[1]), None):
        text = f'{text[: bare.start()]}, "template":{text[bare.end() :]}'
    given = object_in(read_object(text), "properties")
    for name in ("templateLink", "parametersLink"):
        if part(given, name):
            raise mistake(f"{name} is not supported: Trunkline fetches nothing. Send the file.")
    if str(part(given, "mode") or "incremental").lower() != "incremental":
        raise mistake(
            "Only the mode Incremental is supported. To delete the entities that a template "
            "lacks, use `trunkline apply --prune`."
        )
    stated = object_in(given, "parameters")
    values = parameters.from_file({"contentVersion": "1", "parameters": stated})
    return Submission(part(given, "template"), values, environment)


def _evaluate(submission: Submission) -> Evaluated:
    deployment = Deployment(submission.template, submission.values, submission.environment)
    found = deployment.resources()
    for where in deployment.linked:
        raise mistake(f"{where} links to another template, and Trunkline fetches nothing.")
    names = list(dict.fromkeys(each.names[0].lower() for each in found))
    if names[1:]:
        raise mistake(
            f"A Trunkline server is one namespace, and the template has {', '.join(names[:10])}."
        )
    for each in found:
        if each.type not in _SUPPORTED:
            raise namespaces.refuse_type(each.type) or mistake(
                f"{each.where}: Trunkline does not support {each.type[:200]}."
            )
    subscription = submission.environment.subscription_id
    ids = [ResourceId(subscription, each.group, each.type, each.names) for each in found]
    # A loop may state one many times, and each would cost the event loop a turn.
    settings = {
        (resource.identity, kind == NAMESPACE and resource.group.lower()): (
            resource,
            _settings(each),
        )
        for kind in (NAMESPACE, NETWORK_RULES)
        for resource, each in zip(ids, found, strict=True)
        if each.type == kind
    }
    has_outputs = bool(part(submission.template, "outputs"))
    return Evaluated(submission, manifest_of(deployment), ids, [*settings.values()], has_outputs)


def _settings(resource: Resource) -> Document:
    namespaces.refuse_unenforced(resource.type, resource.value)
    return {name: resource.value(name) for name in _PARTS}
