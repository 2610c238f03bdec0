"""What keeps a relayed page from the web console, and from other services on the same origin."""

import re
from collections.abc import Callable

from multidict import CIMultiDict

_POLICY = "Content-Security-Policy"
# Without allow-same-origin the page has an origin of its own, which equals no other. A browser
# enforces every policy that it is sent, so the listener's can only add to this one.
_SANDBOX = "sandbox allow-scripts allow-forms allow-popups allow-modals allow-downloads"
# A browser applies these to the whole origin or host.
_ORIGIN_WIDE = frozenset(
    {"accept-ch", "alt-svc", "clear-site-data", "nel", "report-to", "reporting-endpoints"}
    | {"service-worker-allowed", "set-login", "strict-transport-security"}
)
_COOKIE_PATH = re.compile(r";\s*path\s*(?:=([^;]*))?(?=;|$)", re.IGNORECASE)
_COOKIE_DOMAIN = re.compile(r";\s*domain\s*=[^;]*", re.IGNORECASE)


def confined(headers: CIMultiDict[str], prefix: str) -> CIMultiDict[str]:
    """Response headers that reach no further than the paths under `prefix`."""
    kept = CIMultiDict((n, value) for n, value in headers.items() if n.lower() not in _ORIGIN_WIDE)
    kept.add(_POLICY, _SANDBOX)

    def beneath(path: str) -> str:
        if f"{path}/".startswith(f"{prefix}/"):
            return path
        return prefix + path.rstrip("/") if path.startswith("/") else prefix

    return _with_cookie_paths(kept, beneath)


def released(headers: CIMultiDict[str], prefix: str) -> CIMultiDict[str]:
    """Undoes `confined`, for a service that is given an origin of its own again."""
    kept = CIMultiDict(each for each in headers.items() if each != (_POLICY, _SANDBOX))
    return _with_cookie_paths(kept, lambda path: path.removeprefix(prefix) or "/")


def _with_cookie_paths(headers: CIMultiDict[str], move: Callable[[str], str]) -> CIMultiDict[str]:
    for cookie in headers.popall("Set-Cookie", ()):
        paths = _COOKIE_PATH.findall(cookie)
        rest = _COOKIE_DOMAIN.sub("", _COOKIE_PATH.sub("", cookie))
        # A browser ignores an attribute of over 1,024 bytes, and would fall back on a wider path.
        path = paths[-1].strip() if paths and len(paths[-1].encode(errors="replace")) < 200 else ""
        headers.add("Set-Cookie", f"{rest}; Path={move(path)}")
    return headers
