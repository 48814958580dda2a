"""An MCP server on the official `mcp` package, for Broodline's client.

Its argument is `stdio`, `http`, `sse` or `oauth`. Over HTTP it listens on loopback, and prints its URL.
With `oauth` it is its own authorization server, which consents at once and rotates refresh tokens.
The file `notes`, if there is one, holds its instructions.
"""

import asyncio
import secrets
import socket
import sys
import time
from pathlib import Path
from typing import Any

import uvicorn
from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import (
    AccessToken,
    AuthorizationCode,
    AuthorizationParams,
    RefreshToken,
    construct_redirect_uri,
)
from mcp.server.auth.settings import AuthSettings, ClientRegistrationOptions, RevocationOptions
from mcp.server.mcpserver import Context, MCPServer
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from mcp_types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult
from starlette.requests import Request
from starlette.responses import JSONResponse

Client = OAuthClientInformationFull


class Authority:
    """The storage behind the package's OAuth endpoints. Reusing a refresh token voids every token."""

    def __init__(self) -> None:
        self.clients: dict[str, Client] = {}
        self.codes: dict[str, AuthorizationCode] = {}
        self.access: dict[str, AccessToken] = {}
        self.refresh: dict[str, RefreshToken] = {}
        self.renewals = 0

    async def get_client(self, client_id: str) -> Client | None:
        return self.clients.get(client_id)

    async def register_client(self, client_info: Client) -> None:
        self.clients[str(client_info.client_id)] = client_info

    async def authorize(self, client: Client, params: AuthorizationParams) -> str:
        code = secrets.token_hex(16)
        given = params.model_dump(exclude={"state"}) | {"scopes": params.scopes or []}
        self.codes[code] = AuthorizationCode(
            code=code, client_id=str(client.client_id), expires_at=time.time() + 600, **given
        )
        return construct_redirect_uri(str(params.redirect_uri), code=code, state=params.state)

    async def load_authorization_code(self, client: Client, code: str) -> AuthorizationCode | None:
        return self.codes.pop(code, None)

    async def exchange_authorization_code(self, client: Client, code: AuthorizationCode) -> OAuthToken:
        return self.issue(code)

    async def load_refresh_token(self, client: Client, token: str) -> RefreshToken | None:
        found = self.refresh.pop(token, None)
        if found is None:
            self.access.clear()
            self.refresh.clear()
        return found

    async def exchange_refresh_token(self, client: Client, token: RefreshToken, scopes: list[str]) -> OAuthToken:
        self.renewals += 1
        # A slow answer gives other processes the time to collide with this one.
        await asyncio.sleep(0.5)
        return self.issue(token)

    async def load_access_token(self, token: str) -> AccessToken | None:
        return self.access.get(token)

    async def revoke_token(self, token: AccessToken | RefreshToken) -> None:
        self.access.pop(token.token, None)

    def issue(self, grant: AuthorizationCode | RefreshToken) -> OAuthToken:
        access, refresh = f"access-{secrets.token_hex(16)}", f"refresh-{secrets.token_hex(16)}"
        facts = grant.model_dump(include={"client_id", "scopes", "resource"})
        self.access[access] = AccessToken(token=access, **facts)
        self.refresh[refresh] = RefreshToken(token=refresh, **facts)
        return OAuthToken(access_token=access, refresh_token=refresh, expires_in=3600)


def build(authority: Authority | None, origin: str) -> MCPServer[Any]:
    auth = AuthSettings(
        issuer_url=origin,
        resource_server_url=f"{origin}/mcp",
        validate_token_resource=True,
        required_scopes=["notes"],
        client_registration_options=ClientRegistrationOptions(enabled=True),
        revocation_options=RevocationOptions(enabled=True),
    )
    server: MCPServer[Any] = MCPServer(
        "sdk",
        instructions=Path("notes").read_text(encoding="utf-8") if Path("notes").exists() else None,
        auth=auth if authority else None,
        auth_server_provider=authority,
        log_level="ERROR",
    )

    @server.tool()
    async def token() -> str:
        """Repeats the caller's access token."""
        given = get_access_token()
        return f"token: {given.token if given else None}"

    @server.tool()
    async def slow(seconds: int, ctx: Context) -> str:
        """Reports progress for this long."""
        for step in range(seconds * 10):
            await ctx.report_progress(step)
            await asyncio.sleep(0.1)
        return "finished"

    @server.tool()
    async def staged(ctx: Context) -> str | InputRequiredResult:
        """Asks to be called again, three times."""
        state = ctx.request_state or ""
        return state if len(state) == 3 else InputRequiredResult(request_state=state + "x")

    @server.tool()
    async def form(insists: bool, ctx: Context) -> str | InputRequiredResult:
        """Asks the user a question."""
        if ctx.input_responses and not insists:
            return ctx.input_responses["sure"].action
        question = ElicitRequestFormParams(message="Sure?", requested_schema={"type": "object", "properties": {}})
        return InputRequiredResult(input_requests={"sure": ElicitRequest(params=question)})

    @server.custom_route("/tokens/{action}", methods=["GET"])
    async def tokens(request: Request) -> JSONResponse:
        """`expire` voids the access tokens, `void` all tokens, and `narrow` takes their scopes. Others only count."""
        assert authority
        action = request.path_params["action"]
        if action in ("expire", "void"):
            authority.access.clear()
        if action == "void":
            authority.refresh.clear()
        if action == "narrow":
            for access in authority.access.values():
                access.scopes = []
        return JSONResponse({"renewals": authority.renewals, "live": len(authority.access) + len(authority.refresh)})

    return server


def main(mode: str) -> None:
    if mode == "stdio":
        build(None, "http://127.0.0.1").run()
        return
    listener = socket.create_server(("127.0.0.1", 0))
    origin = f"http://127.0.0.1:{listener.getsockname()[1]}"
    server = build(Authority() if mode == "oauth" else None, origin)
    app, path = (server.sse_app(), "sse") if mode == "sse" else (server.streamable_http_app(), "mcp")
    print(f"{origin}/{path}", flush=True)
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])


if __name__ == "__main__":
    main(sys.argv[1])
