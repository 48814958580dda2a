"""Runs one tool loop with Broodline and with the vendor's SDK, for each API and cloud, and compares the requests.

Both are set up by the same variables. Every difference needs a reason in `differences.toml`, and every reason there
must still be needed. `MOCKS` and `PLAIN_MOCK` are the URLs of the Rust tests' mocks, and `BROODLINE` is the binary.
"""

import json
import os
import re
import subprocess
import sys
import tomllib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any
from unittest.mock import patch
from urllib.parse import unquote

import anthropic
import boto3
import loops
import ollama
import openai
import request_types
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials as AwsCredentials
from google import genai
from google.oauth2.credentials import Credentials as GoogleCredentials
from recorder import TOKEN, Recorder, Request

KEY = "fake-key-0123456789"
CAP = 4000
STRICT: dict[str, Any] = {"_strict_response_validation": True, "max_retries": 0}
RECORDER = Recorder(os.environ["MOCKS"])
URL = RECORDER.url

AZURE = {"AZURE_OPENAI_ENDPOINT": URL, "AZURE_OPENAI_API_KEY": KEY}
AZURE_TOKEN = {"AZURE_OPENAI_ENDPOINT": URL, "AZURE_OPENAI_AD_TOKEN": TOKEN}
AWS = {"AWS_ENDPOINT_URL_BEDROCK_RUNTIME": URL, "ANTHROPIC_BEDROCK_BASE_URL": URL, "AWS_DEFAULT_REGION": "eu-west-1"}
AWS_KEYS = AWS | {"AWS_ACCESS_KEY_ID": "AKIDFAKE", "AWS_SECRET_ACCESS_KEY": KEY, "AWS_SESSION_TOKEN": TOKEN}
AWS_BEARER = AWS | {"AWS_BEARER_TOKEN_BEDROCK": KEY}
VERTEX = {
    "GOOGLE_APPLICATION_CREDENTIALS": "google.json",
    "GOOGLE_CLOUD_PROJECT": "mine",
    "GOOGLE_CLOUD_LOCATION": "us-east5",
    "GOOGLE_VERTEX_BASE_URL": URL,
    "ANTHROPIC_VERTEX_PROJECT_ID": "mine",
    "CLOUD_ML_REGION": "us-east5",
    "ANTHROPIC_VERTEX_BASE_URL": f"{URL}/v1",
}
# Google's library ignores the `token_uri` of a user's login, so the SDKs get a token that needs no renewal.
GOOGLE_LOGIN = GoogleCredentials(TOKEN, quota_project_id="billed")
CLAUDE_ON_AWS = "bedrock/global.anthropic.claude-sonnet-5"
NOVA = "bedrock/us.amazon.nova-2-lite-v1:0"


@dataclass
class Case:
    name: str
    model: str
    # The name of a function in both `loops` and `request_types`.
    api: str
    client: Callable[[], Any]
    variables: dict[str, str]
    table: str = ""


def openai_client() -> openai.OpenAI:
    return openai.OpenAI(base_url=f"{URL}/v1", **STRICT)


def azure_client() -> openai.OpenAI:
    return openai.AzureOpenAI(api_version="2025-04-01-preview", **STRICT)


def claude_on_aws() -> anthropic.AnthropicBedrock:
    return anthropic.AnthropicBedrock(**STRICT)


def bedrock_client() -> Any:
    return boto3.Session().client("bedrock-runtime")


CASES = [
    Case("chat/openai", "openai/gpt-5.2", "chat", openai_client, {"OPENAI_API_KEY": KEY}, f"base_url = '{URL}/v1'"),
    Case(
        "chat/azure",
        "azure/gpt-5.2",
        "chat",
        azure_client,
        AZURE,
        f"base_url = '{URL}/openai/deployments/gpt-5.2?api-version=2025-04-01-preview'",
    ),
    Case(
        "responses/openai",
        "openai/gpt-5.2",
        "responses",
        openai_client,
        {"OPENAI_API_KEY": KEY},
        f"api = 'openai-responses'\nbase_url = '{URL}/v1'",
    ),
    Case("responses/azure-key", "azure/gpt-5.2", "responses", azure_client, AZURE),
    Case("responses/azure-token", "azure/gpt-5.2", "responses", azure_client, AZURE_TOKEN),
    Case(
        "messages/anthropic",
        "anthropic/claude-sonnet-5",
        "messages",
        lambda: anthropic.Anthropic(base_url=URL, **STRICT),
        {"ANTHROPIC_API_KEY": KEY},
        f"base_url = '{URL}/v1'",
    ),
    Case("messages/bedrock-signed", CLAUDE_ON_AWS, "messages", claude_on_aws, AWS_KEYS),
    Case("messages/bedrock-key", CLAUDE_ON_AWS, "messages", claude_on_aws, AWS_BEARER),
    Case(
        "messages/vertex",
        "vertex/claude-sonnet-5",
        "messages",
        lambda: anthropic.AnthropicVertex(credentials=GOOGLE_LOGIN, **STRICT),
        VERTEX,
    ),
    Case(
        "gemini/google",
        "gemini/gemini-3.8-flash",
        "gemini",
        lambda: genai.Client(http_options={"base_url": URL}),
        {"GEMINI_API_KEY": KEY},
        f"base_url = '{URL}/v1beta'",
    ),
    Case(
        "gemini/vertex",
        "vertex/gemini-3.8-flash",
        "gemini",
        lambda: genai.Client(
            vertexai=True, credentials=GOOGLE_LOGIN, http_options={"base_url": URL}, project="mine", location="us-east5"
        ),
        VERTEX,
    ),
    Case("converse/bedrock-signed", NOVA, "converse", bedrock_client, AWS_KEYS),
    # Boto3 sends a Bedrock API key only over HTTPS, so Converse is compared with a signature alone.
    Case("ollama/ollama", "ollama/qwen3", "ollama_chat", lambda: ollama.Client(URL), {}, f"base_url = '{URL}/v1'"),
]


def leaves(value: Any, place: str) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict | list) and value:
        for name, inner in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(inner, f"{place}.{name}")
    else:
        yield place, value


def assert_signed(request: Request, names: list[str]) -> None:
    headers = {name: request.headers[name] for name in names}
    copy = AWSRequest("POST", URL + request.target, headers, request.raw)
    copy.context["timestamp"] = headers["x-amz-date"]
    signer = SigV4Auth(AwsCredentials("AKIDFAKE", KEY, TOKEN), "bedrock", "eu-west-1")
    signature = signer.signature(signer.string_to_sign(copy, signer.canonical_request(copy)), copy)
    assert request.headers["authorization"].endswith(f"Signature={signature}"), request.headers


def fields(request: Request) -> dict[str, Any]:
    """Flattens a request, without what depends on the time or on the body's length."""
    headers = request.headers | {"content-length": ""}
    if signed := re.fullmatch(r"(.+?/)\d{8}(.+), ?SignedHeaders=(.+), ?Signature=.+", headers.get("authorization", "")):
        assert_signed(request, signed[3].split(";"))
        headers |= {"authorization": signed[1] + signed[2], "x-amz-date": ""}
    path, _, query = request.target.partition("?")
    body = dict(leaves(request.body, "body"))
    if path.endswith(":streamGenerateContent"):
        # Google takes each name in either case style, and its SDK mixes them.
        body = {re.sub("_(.)", lambda found: found[1].upper(), place): value for place, value in body.items()}
    return {"path": unquote(path), "query": query} | dict(leaves(headers, "header")) | body


def run_broodline(case: Case, *options: str) -> list[Request]:
    provider = case.model.split("/")[0]
    agent = "[agents.main]\nprompt = 'Be brief.'\ntools = ['read']\nspawns = []"
    Path("broodline.toml").write_text(f"{agent}\n[providers.{provider}]\nmax_output_tokens = {CAP}\n{case.table}")
    command = [os.environ["BROODLINE"], "run", "--model", case.model, "--thinking", "high", *options, "Read the note."]
    assert subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout == "done\n"
    return RECORDER.take()


def task_in(chat: Request) -> dict[str, Any]:
    """Takes Broodline's wording from its last request to Chat Completions."""
    system, prompt, _, result = (message["content"] for message in chat.body["messages"])
    [tool] = (tool["function"] for tool in chat.body["tools"])
    wording = {"system": system, "prompt": prompt, "result": result}
    return wording | {"description": tool["description"], "schema": tool["parameters"], "cap": CAP}


def differences(ours: Request, theirs: Request) -> Iterator[tuple[str, str]]:
    """Yields each place, marked `+` if only we send it, `-` if only the SDK does, and `~` if the values differ."""
    mine, other = fields(ours), fields(theirs)
    for place in sorted(mine.keys() | other.keys()):
        mark = "+" if place not in other else "-" if place not in mine else "~"
        if mark != "~" or mine[place] != other[place]:
            yield mark + place, f"is {mine.get(place)}, not {other.get(place)}"


def read_plain_mock() -> None:
    client = openai.OpenAI(base_url=os.environ["PLAIN_MOCK"], api_key=KEY, **STRICT)
    with client.chat.completions.stream(model="big", messages=[{"role": "user", "content": "task"}]) as stream:
        [call] = stream.get_final_completion().choices[0].message.tool_calls or []
    assert (call.function.name, json.loads(call.function.arguments)) == loops.CALL


def main() -> None:
    # A request for any other host ends at the recorder.
    os.environ.update(HTTP_PROXY=URL, HTTPS_PROXY=URL, NO_PROXY="127.0.0.1")
    os.environ.update(AWS_EC2_METADATA_DISABLED="true", NO_GCE_CHECK="true")
    login = {"type": "authorized_user", "client_id": "id", "client_secret": KEY, "refresh_token": "fake-refresh"}
    Path("google.json").write_text(json.dumps(login | {"quota_project_id": "billed", "token_uri": f"{URL}/token"}))
    Path("image.gif").write_bytes(b"GIF89a")
    reasons = tomllib.loads(Path(__file__).with_name("differences.toml").read_text())["difference"]
    known = [(cases, place) for it in reasons if it["reason"] for cases in it["cases"] for place in it["places"]]
    unused, faults, task = set(known), list[str](), None

    read_plain_mock()
    for case in CASES:
        with patch.dict(os.environ, case.variables):
            ours, with_image = run_broodline(case), run_broodline(case, "--image", "image.gif")
            task = task or task_in(ours[-1])
            answer = getattr(loops, case.api)(case.client(), loops.Task(model=case.model.split("/")[1], **task))
        assert (answer, len(ours)) == ("done", 2), case.name
        check = getattr(request_types, case.api)
        spoiled = ours[-1].raw.replace(b'"role":"user"', b'"role":7')
        assert check(json.loads(spoiled)), f"{case.name}: the check of the types must be able to fail"
        for mine in ours + with_image:
            faults += [f"{case.name}: the SDK's types do not allow {place}" for place in check(mine.body)]
        for mine, theirs in zip(ours, RECORDER.take(), strict=True):
            for place, values in differences(mine, theirs):
                of_case = (it for it in known if fnmatchcase(case.name, it[0]))
                matches = {it for it in of_case if fnmatchcase(place, it[1]) or it[1] == f"{place} {values}"}
                unused -= matches
                if not matches:
                    faults.append(f"{case.name}: {place} {values}")
    faults += [f"{cases}: {place} no longer differs" for cases, place in sorted(unused)]
    if faults:
        sys.exit("\n".join(dict.fromkeys(faults)))
    print("passed")


if __name__ == "__main__":
    main()
