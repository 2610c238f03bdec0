"""A listener's response, made fit to serve from the origin that the web console has too."""

import re
from typing import Any

from aiohttp import web
from multidict import CIMultiDict

from trunkline.relay import browsers
from trunkline.relay.protocol import OUTCOME_HEADER, RELAY_STATUSES, end_to_end
from trunkline.relay.server.handshake import Refusal, reason_phrase

_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_VALUE = re.compile(r"[^\x00-\x08\x0a-\x1f\x7f\ud800-\udfff]*")
_STATUS = re.compile(r"[2-9][0-9][0-9]")


def response_head(request: web.Request, name: str, fields: dict[str, Any]) -> web.StreamResponse:
    if not _STATUS.fullmatch(str(fields.get("statusCode"))):
        raise _invalid("its status is not a number from 200 to 999")
    status = int(fields["statusCode"])
    reason = reason_phrase(str(fields.get("statusDescription") or "")) or None
    if status in RELAY_STATUSES:
        status, reason = 500, None
    given = _headers(fields.get("responseHeaders") or {})
    # A browser compares paths by letter case, so cookies go under the name as it was written.
    prefix = "/".join(request.rel_url.raw_path.split("/")[: name.count("/") + 2])
    headers = browsers.confined(end_to_end(given), prefix)
    headers.popall(OUTCOME_HEADER, None)
    headers.add("Via", f"1.1 {reason_phrase(request.host)}")
    if request.method == "HEAD" and re.fullmatch("[0-9]{1,18}", given.get("Content-Length", "")):
        headers["Content-Length"] = given["Content-Length"]
    return web.StreamResponse(status=status, reason=reason, headers=headers)


def _headers(given: object) -> CIMultiDict[str]:
    if not isinstance(given, dict):
        raise _invalid("its headers are not an object")
    headers: CIMultiDict[str] = CIMultiDict()
    for name, values in given.items():
        for value in map(str, values if isinstance(values, list) else [values]):
            if not (_NAME.fullmatch(name) and _VALUE.fullmatch(value)):
                raise _invalid("a header has a character that HTTP does not allow")
            headers.add(name, value)
    return headers


def _invalid(reason: str) -> Refusal:
    return Refusal(502, f"The listener's response is not valid: {reason}.", may_have_run=True)
