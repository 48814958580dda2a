"""The official `openai` package, against a gateway whose model does what its task says."""

import os

import openai

client = openai.OpenAI(base_url=os.environ["URL"] + "/v1", api_key=os.environ["TOKEN"])


def ask(text, client=client, model="main", **options):
    return client.chat.completions.create(model=model, messages=[{"role": "user", "content": text}], **options)


def raises(kind, call):
    try:
        call()
    except kind as error:
        return str(error)
    raise AssertionError(f"no {kind.__name__}")


assert [model.id for model in client.models.list()] == ["main"]
assert client.models.retrieve("broodline/main").id == "main"
raises(openai.NotFoundError, lambda: client.models.retrieve("gpt"))

whole = ask("say Hello there, 世界")
assert (whole.choices[0].message.content, whole.choices[0].finish_reason) == ("Hello there, 世界", "stop")
assert whole.usage.total_tokens == 18

chunks = list(ask("say Hello there, 世界", stream=True, stream_options={"include_usage": True}))
assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks[:-1]) == "Hello there, 世界"
assert chunks[-1].usage.total_tokens == 18

with client.chat.completions.stream(model="main", messages=[{"role": "user", "content": "spawn child"}]) as stream:
    assert "heard child" in stream.get_final_completion().choices[0].message.content

raises(openai.AuthenticationError, lambda: ask("hi", client=client.with_options(api_key="wrong")))
assert "the agents are" in raises(openai.NotFoundError, lambda: ask("hi", model="gpt"))
assert "no such luck" in raises(openai.APIError, lambda: list(ask("fail", stream=True)))
assert "no such luck" in raises(openai.InternalServerError, lambda: ask("fail once"))
assert "Idempotency-Key" in raises(openai.ConflictError, lambda: ask("hang once", timeout=2))
sessions = client.get(os.environ["URL"] + "/api/sessions", cast_to=object)["sessions"]
for task in ["fail once", "hang once"]:
    assert [session["task"] for session in sessions].count(task) == 1, "the client ran the task again"
print("passed")
