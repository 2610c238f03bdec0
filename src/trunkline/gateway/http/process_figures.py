"""What each process counts of its own clients, gathered from all the workers of this server."""

from typing import TYPE_CHECKING, Any

from trunkline.gateway import refusals
from trunkline.gateway.amqp.server import AmqpGateway
from trunkline.routing.nodes import Nodes

if TYPE_CHECKING:
    from trunkline.cluster.node import ClusterNode

_SUBJECT = "process.figures"

Figures = dict[str, Any]


def answer_for_figures(gateway: AmqpGateway, node: "ClusterNode | None") -> None:
    nodes, memory = gateway.namespace.nodes, gateway.memory
    groups = [manager.group for manager in node.lease_managers] if node else []

    def figures(_: None) -> Figures:
        return {
            "worker": nodes.worker,
            "connections": len(gateway.clients),
            "links": sum(map(len, gateway.links_by_entity.values())),
            "signed_in_bytes": memory.signed_in.held,
            "strangers_bytes": memory.strangers.held + memory.arriving.held,
            "ended": memory.ended_count,
            "refusals": {fault.name.lower(): count for fault, count in refusals.counts.items()},
            "went_back": {group.name: group.condition.went_back for group in groups},
        }

    nodes.answer(_SUBJECT, figures)


async def read_figures(nodes: Nodes) -> list[Figures]:
    answers = await nodes.ask(_SUBJECT, among=nodes.workers())
    return sorted(answers.replies.values(), key=lambda each: each["worker"] or 0)
