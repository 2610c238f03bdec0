"""What a tool asks before it has a token, answered as Microsoft Entra ID would.

A key's name is the client id, and either of its secrets is the client secret. No error quotes a
field of the form, since a secret may have been typed in the wrong place.
"""

import re
from urllib.parse import parse_qsl

from aiohttp import web

from trunkline.gateway import refusals
from trunkline.gateway.auth import Authority, refused_sign_in
from trunkline.gateway.http.web import read_body
from trunkline.gateway.key_tokens import LIFE_S, Audience
from trunkline.gateway.resource_manager.calls import answer, origin_of
from trunkline.servicebus.errors import BusError, Fault

_FORM_BYTES_MAX = 16 * 1024
_TENANT = r"/{tenant:[A-Za-z0-9.-]{1,100}}"
_MESSAGING = re.compile(
    r"https://((servicebus|relay)\.azure\.net|[\w-]+\.servicebus\.windows\.net)"
)
_MANAGEMENT = ("https://management.azure.com", "https://management.core.windows.net")
_ALWAYS_ASKED = ("openid", "profile", "offline_access")  # by the libraries for Go and Java


class _OAuthError(Exception):
    """Its arguments are a code of RFC 6749, section 5.2, and a description."""


def routes(authority: Authority) -> list[web.RouteDef]:
    async def token(request: web.Request) -> web.Response:
        try:
            text = await _issue(authority, request)
        except _OAuthError as error:
            refusals.count(Fault.ARGUMENT)
            return _error(400, *error.args)
        except BusError as error:
            refusals.count(error.fault)
            code = "invalid_client" if error.fault is Fault.UNAUTHORIZED else "invalid_request"
            return _error(error.fault.status, code, error.description)
        return answer({"token_type": "Bearer", "expires_in": LIFE_S - 1, "access_token": text})

    # Without v2.0 they are for older clients, and for the tenant `adfs`.
    return [
        web.get("/metadata/endpoints", _endpoints),
        web.get(f"{_TENANT}/v2.0/.well-known/openid-configuration", _configuration),
        web.get(f"{_TENANT}/.well-known/openid-configuration", _configuration),
        web.post(f"{_TENANT}/oauth2/v2.0/token", token),
        web.post(f"{_TENANT}/oauth2/token", token),
        web.get(f"{_TENANT}/oauth2/v2.0/authorize", _no_users),
    ]


async def _endpoints(request: web.Request) -> web.Response:
    origin = origin_of(request)
    # With any other tenant and provider, Terraform takes this for Azure Stack and stops.
    authentication = {"tenant": "common", "identityProvider": "AAD"}
    return answer(
        {
            "name": "Trunkline",
            "resourceManager": origin,
            "microsoftGraphResourceId": f"{origin}/graph",
            "authentication": {"loginEndpoint": origin, "audiences": [origin], **authentication},
            "suffixes": {"keyVaultDns": "vault.invalid", "storage": "storage.invalid"},
        }
    )


async def _configuration(request: web.Request) -> web.Response:
    tenant = f"{origin_of(request)}/{request.match_info['tenant']}"
    return answer(
        {
            "issuer": f"{tenant}/v2.0",
            "token_endpoint": f"{tenant}/oauth2/v2.0/token",
            "authorization_endpoint": f"{tenant}/oauth2/v2.0/authorize",
            "grant_types_supported": ["client_credentials"],
            "token_endpoint_auth_methods_supported": ["client_secret_post"],
        }
    )


async def _no_users(request: web.Request) -> web.Response:
    text = "Trunkline has no users. Sign in as a service principal, with a key's name and secret."
    return _error(400, "unsupported_response_type", text)


async def _issue(authority: Authority, request: web.Request) -> str:
    content = await read_body(request, _FORM_BYTES_MAX, too_large=Fault.ARGUMENT)
    form = dict(parse_qsl(content.decode(errors="replace")))
    if form.get("grant_type") != "client_credentials":
        text = "Send a form whose grant_type is client_credentials."
        raise _OAuthError("unsupported_grant_type", text)
    audience = _audience(form.get("scope") or form.get("resource", ""), origin_of(request))
    if not (form.get("client_id") and form.get("client_secret")):
        raise refused_sign_in(
            "Give a key's name as client_id and its secret as client_secret. "
            "Certificates and federated credentials are not supported."
        )
    tenant = request.match_info["tenant"]
    return authority.issue_token(form["client_id"], form["client_secret"], audience, tenant)


def _audience(scope: str, origin: str) -> Audience:
    asked = " ".join(each for each in scope.split() if each not in _ALWAYS_ASKED)
    resource, origin = (
        each.lower().removesuffix("/.default").rstrip("/").removesuffix(":443")
        for each in (asked, origin)
    )
    if _MESSAGING.fullmatch(resource):
        return Audience.MESSAGING
    if resource in (origin, *_MANAGEMENT):
        return Audience.RESOURCE_MANAGER
    if resource in (f"{origin}/graph", f"{origin}:443/graph"):
        return Audience.GRAPH
    raise _OAuthError(
        "invalid_scope",
        f"The scope must be {Audience.MESSAGING}/.default or {Audience.RESOURCE_MANAGER}/.default.",
    )


def _error(status: int, code: str, description: str) -> web.Response:
    return answer({"error": code, "error_description": description}, status)
