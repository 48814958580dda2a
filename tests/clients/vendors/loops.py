"""A tool loop in each vendor's SDK. The SDK puts each streamed reply together, and sends it back in its own way.

Each function returns the final answer. The tool call and the usage that it reads from the stream are asserted.
"""

import json
from dataclasses import dataclass
from typing import Any

import anthropic
import ollama
import openai
from botocore.validate import validate_parameters
from google import genai
from google.genai import types

CALL = ("read", {"path": "note.txt"})
THOUGHT = "It is in the note."


@dataclass
class Task:
    """What is Broodline's own choice, and so is given to the SDK."""

    model: str
    system: str
    prompt: str
    description: str
    schema: dict[str, Any]
    result: str
    cap: int

    @property
    def function(self) -> dict[str, Any]:
        return {"name": "read", "description": self.description, "parameters": self.schema}


def chat(client: openai.OpenAI, task: Task) -> str | None:
    messages: list[Any] = [{"role": "system", "content": task.system}, {"role": "user", "content": task.prompt}]
    tools: list[Any] = [{"type": "function", "function": task.function}]
    while True:
        with client.chat.completions.stream(
            model=task.model,
            messages=messages,
            tools=tools,
            max_completion_tokens=task.cap,
            reasoning_effort="high",
            stream_options={"include_usage": True},
        ) as stream:
            completion = stream.get_final_completion()
        assert completion.usage and completion.usage.total_tokens == 130
        reply = completion.choices[0].message
        if not reply.tool_calls:
            return reply.content
        [call] = reply.tool_calls
        assert (call.function.name, json.loads(call.function.arguments)) == CALL
        messages += [reply, {"role": "tool", "tool_call_id": call.id, "content": task.result}]


def responses(client: openai.OpenAI, task: Task) -> str:
    items: list[Any] = [{"type": "message", "role": "user", "content": [{"type": "input_text", "text": task.prompt}]}]
    tools: list[Any] = [{"type": "function", "strict": False} | task.function]
    while True:
        with client.responses.stream(
            model=task.model,
            instructions=task.system,
            input=items,
            tools=tools,
            max_output_tokens=task.cap,
            reasoning={"effort": "high", "summary": "auto"},
            include=["reasoning.encrypted_content"],
            store=False,
        ) as stream:
            deltas = [event.delta for event in stream if event.type == "response.output_text.delta"]
            response = stream.get_final_response()
        assert "".join(deltas) == response.output_text
        assert response.usage and response.usage.total_tokens == 130
        call = response.output[-1]
        if call.type != "function_call":
            return response.output_text
        assert (call.name, json.loads(call.arguments)) == CALL
        items += [*response.output, {"type": "function_call_output", "call_id": call.call_id, "output": task.result}]


def messages(client: anthropic.Anthropic | anthropic.AnthropicBedrock | anthropic.AnthropicVertex, task: Task) -> str:
    turns: list[Any] = [{"role": "user", "content": [{"type": "text", "text": task.prompt}]}]
    while True:
        with client.messages.stream(
            model=task.model,
            system=[{"type": "text", "text": task.system}],
            messages=turns,
            tools=[{"name": "read", "description": task.description, "input_schema": task.schema}],
            max_tokens=task.cap,
            thinking={"type": "adaptive", "display": "summarized"},
            output_config={"effort": "high"},
        ) as stream:
            reply = stream.get_final_message()
        anthropic.types.Message.model_validate(reply.to_dict())
        assert (reply.usage.input_tokens, reply.usage.cache_read_input_tokens, reply.usage.output_tokens) == (
            15,
            60,
            30,
        )
        first, last = reply.content[0], reply.content[-1]
        if last.type == "text":
            return last.text
        assert first.type == "thinking" and first.thinking == THOUGHT
        assert last.type == "tool_use" and (last.name, last.input) == CALL
        result = {"type": "tool_result", "tool_use_id": last.id, "content": [{"type": "text", "text": task.result}]}
        turns += [{"role": "assistant", "content": reply.content}, {"role": "user", "content": [result]}]


def gemini(client: genai.Client, task: Task) -> str:
    declaration = types.FunctionDeclaration(
        name="read", description=task.description, parameters_json_schema=task.schema
    )
    config = types.GenerateContentConfig(
        system_instruction=task.system,
        tools=[types.Tool(function_declarations=[declaration])],
        max_output_tokens=task.cap,
        thinking_config=types.ThinkingConfig(include_thoughts=True, thinking_level=types.ThinkingLevel.HIGH),
    )
    history: list[types.ContentOrDict] = []
    message = types.Part(text=task.prompt)
    while True:
        session = client.chats.create(model=task.model, config=config, history=history)
        chunks = list(session.send_message_stream(message))
        assert chunks[-1].usage_metadata and chunks[-1].usage_metadata.total_token_count == 130
        calls = [call for chunk in chunks for call in chunk.function_calls or []]
        if not calls:
            return "".join(chunk.text or "" for chunk in chunks)
        assert [(call.name, call.args) for call in calls] == [CALL]
        # The SDK keeps each chunk as a turn. These are joined, without the summaries of thoughts, which have no effect.
        prompt, *turns = session.get_history(curated=True)
        parts = [part for turn in turns for part in turn.parts or [] if not part.thought]
        text = types.Part(text="".join(part.text or "" for part in parts))
        history = [prompt, types.ModelContent([text, *(part for part in parts if part.function_call)])]
        message = types.Part.from_function_response(name="read", response={"output": task.result})


def converse(client: Any, task: Task) -> str:
    """Boto3 has nothing that puts a stream together, so each event is also checked against its model of the API."""
    turns: list[Any] = [{"role": "user", "content": [{"text": task.prompt}]}]
    tool = {"name": "read", "description": task.description, "inputSchema": {"json": task.schema}}
    event_shape = client.meta.service_model.shape_for("ConverseStreamOutput")
    while True:
        response = client.converse_stream(
            modelId=task.model,
            system=[{"text": task.system}],
            messages=turns,
            toolConfig={"tools": [{"toolSpec": tool}]},
            inferenceConfig={"maxTokens": task.cap},
            additionalModelRequestFields={"reasoningConfig": {"type": "enabled", "maxReasoningEffort": "medium"}},
        )
        events = list(response["stream"])
        for event in events:
            validate_parameters(event, event_shape)
        assert "messageStart" in events[0] and events[-1]["metadata"]["usage"]["totalTokens"] == 105
        deltas = [event["contentBlockDelta"]["delta"] for event in events if "contentBlockDelta" in event]
        calls = [event["contentBlockStart"]["start"]["toolUse"] for event in events if "contentBlockStart" in event]
        if not calls:
            return "".join(delta["text"] for delta in deltas)
        [call] = calls
        call["input"] = json.loads("".join(delta["toolUse"]["input"] for delta in deltas if "toolUse" in delta))
        assert (call["name"], call["input"]) == CALL
        hidden = b"".join(delta.get("reasoningContent", {}).get("redactedContent", b"") for delta in deltas)
        result = {"toolUseId": call["toolUseId"], "content": [{"text": task.result}]}
        turns += [
            {"role": "assistant", "content": [{"reasoningContent": {"redactedContent": hidden}}, {"toolUse": call}]},
            {"role": "user", "content": [{"toolResult": result}]},
        ]


def ollama_chat(client: ollama.Client, task: Task) -> str:
    turns: list[Any] = [{"role": "system", "content": task.system}, {"role": "user", "content": task.prompt}]
    tools = [{"type": "function", "function": task.function}]
    while True:
        options = {"num_predict": task.cap}
        chunks = list(client.chat(task.model, turns, tools=tools, think="high", options=options, stream=True))
        assert (chunks[-1].done_reason, chunks[-1].prompt_eval_count, chunks[-1].eval_count) == ("stop", 110, 30)
        text = "".join(chunk.message.content or "" for chunk in chunks)
        thinking = "".join(chunk.message.thinking or "" for chunk in chunks)
        calls = [call for chunk in chunks for call in chunk.message.tool_calls or []]
        if not calls:
            return text
        assert [(call.function.name, call.function.arguments) for call in calls] == [CALL]
        turns += [
            ollama.Message(role="assistant", content=text, thinking=thinking, tool_calls=calls),
            ollama.Message(role="tool", tool_name="read", content=task.result),
        ]
