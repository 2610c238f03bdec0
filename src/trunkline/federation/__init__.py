"""Replication tasks between namespaces and other systems.

The file becomes *tasks*. A task has one *leg* for each source, and a leg describes its work as a
*flow*, which the runner carries out:

    source -> chain of steps -> an outlet for each target -> the source is settled

    Reading the file   config, settings, secrets, credentials, plugins, place, loops
    patterns/          the kinds of task. They create what they need through `provision`
    connectors/        sources and targets. A new one is a module there, named in CONNECTORS
    steps/             what is done to a message on the way. A new one is named in STEPS
    Running            runner, then flow, pump, chain, outlet, closing
    Mirrors            feeds/ carries their messages, and catalogues their entities and keys
    migration/         `trunkline migrate`, which empties a whole namespace into another
    Limits             lease picks one runner, pace keeps a rate, in_flight bounds the unsettled
    A message          message, splice (its fast, undecoded form), history
    Claims             claim_trail tells a sweep which namespaces they were carried to
    Reporting          status, metrics, errors; standing asks the namespaces instead of a runner
    Ending a task      removal

The names here are for users' functions.
"""

from trunkline.federation.errors import Rejected, TryAgain
from trunkline.federation.message import Message

__all__ = ["Message", "Rejected", "TryAgain"]
