"""Writes test/fixtures/jinja/*.json: what Jinja2, as transformers sets it up, makes of each template.

Usage: make_jinja.py FOLDER, where FOLDER holds models' templates as *.jinja. Those are not ours to
copy, so only hashes of their output are kept.
"""

import itertools
import json
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from huggingface_hub import hf_hub_download
from transformers.utils.chat_template_utils import _compile_jinja_template

FIXTURES = Path(__file__).parent.parent / "fixtures" / "jinja"
HUB_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NOW = datetime(2025, 3, 7, 15, 4, 5, tzinfo=UTC)

Json = dict[str, Any]

VARIABLES: Json = {
    "s": "héllo 漢😀",
    "xs": [3, 1, 2],
    "d": {"b": 2, "a": 1},
    "schema": {"type": "array", "items": {"type": "string"}},
    "messages": [
        {"role": "user", "content": "b"},
        {"role": "assistant", "content": "c", "name": "n"},
        {"role": "user", "content": "a"},
    ],
    "data": {
        "text": "<é😀> & 'a' \"b\" \\ / \n\t\b\x01\x7f",
        "numbers": [0, -1, 2**64 - 1, 1.0, 1e-7, 1.5e22],
        "empty": [[], {}, "", None],
        "nested": {"b": True, "a": [{"c": False}]},
    },
}


def turn(role: str, content: Any, **rest: Any) -> Json:
    return {"role": role, "content": content, **rest}


def call(name: str, arguments: Any) -> Json:
    return {"id": "call00001", "type": "function", "function": {"name": name, "arguments": arguments}}


def tool(name: str, **properties: Json) -> Json:
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {"type": "function", "function": {"name": name, "description": "Är <b>", "parameters": parameters}}


SYSTEM, ASK, ANSWER = turn("system", "Be brief. "), turn("user", "Why?"), turn("assistant", "Because.")
THOUGHT = turn("assistant", "<think>\nLet me see.\n</think>\n\nBecause.")
WEATHER = call("weather", {"city": "Zürich", "days": [1, 2.5], "metric": True, "note": None})
RESULT = turn("tool", '{"degrees": 21}', tool_call_id="call00001")

CHATS: dict[str, list[Json]] = {
    "empty": [],
    "question": [ASK],
    "one turn": [ASK, ANSWER],
    "system": [SYSTEM, ASK],
    "many turns": [SYSTEM, ASK, ANSWER, turn("user", "And then?"), turn("assistant", "No more.")],
    "odd text": [turn("user", " \n漢字 😀 {{ a }} \\n 'b' \"c\"\r\n\u00a0"), turn("assistant", "\n\n  é\t")],
    "blank": [turn("system", ""), turn("user", ""), turn("assistant", "")],
    "out of turn": [ASK, ASK, SYSTEM, ANSWER],
    "thoughts": [ASK, THOUGHT, turn("user", "Sure?"), THOUGHT],
    "reasoning field": [ASK, turn("assistant", "Because.", reasoning_content="\nLet me see.\n")],
    "think switch": [turn("system", "/no_think Be brief."), ASK, ANSWER],
    "system override": [turn("system", "/system_override /think Be brief."), ASK],
    "call": [SYSTEM, ASK, turn("assistant", "", tool_calls=[WEATHER]), RESULT, ANSWER],
    "null content": [ASK, turn("assistant", None, tool_calls=[WEATHER]), RESULT],
    "two calls": [ASK, turn("assistant", "Wait.", tool_calls=[WEATHER, call("now", {})]), RESULT, RESULT],
    "text arguments": [ASK, turn("assistant", "", tool_calls=[call("search", {"query": "a"})])],
    "quoted arguments": [ASK, turn("assistant", "", tool_calls=[call("weather", '{"city": "Bern"}')])],
    "parts": [turn("user", [{"type": "text", "text": "Why?"}]), ANSWER],
}

TOOLS = [tool("weather", city={"type": "string"}, days=VARIABLES["schema"]), tool("now")]
COMMON: Json = {"bos_token": "<s>", "eos_token": "</s>", "tools": None, "documents": None}
SETTINGS: dict[str, Json] = {
    "plain": {**COMMON, "add_generation_prompt": False},
    "prompt": {**COMMON, "add_generation_prompt": True},
    "tools": {**COMMON, "add_generation_prompt": True, "tools": TOOLS},
    "extras": {
        **COMMON,
        "add_generation_prompt": True,
        "tools": TOOLS,
        "xml_tools": TOOLS,
        "tools_in_user_message": False,
        "builtin_tools": ["search", "code_interpreter"],
        "enable_thinking": False,
        "thinking": True,
    },
    "documents": {
        **COMMON,
        "add_generation_prompt": True,
        "documents": [{"doc_id": 1, "title": "Tides", "text": "The moon pulls."}],
        "controls": {"citations": True, "hallucinations": True, "length": "short"},
    },
}


def render(source: str, variables: Json) -> tuple[str, list[list[int]]] | None:
    """The text and the byte spans of its generation blocks, or None if Jinja2 raises."""
    pieces: list[Any] = []
    spans: list[Any] = []
    try:
        template = _compile_jinja_template(source)
        with template.environment.activate_tracker(pieces, spans):
            for piece in template.generate(**variables, strftime_now=NOW.replace(tzinfo=None).strftime):
                pieces.append(piece)  # the tracker reads the list as it grows
    except Exception:
        return None
    text = "".join(pieces)
    return text, [[len(text[:at].encode()) for at in span] for span in spans]


def fnv1a(text: str) -> int:
    state = 0x811C9DC5
    for byte in text.encode():
        state = (state ^ byte) * 0x01000193 % 2**32
    return state


def small_cases() -> list[Json]:
    cases: list[Json] = []
    for line in (FIXTURES / "templates.txt").read_text(encoding="utf-8").split("\n"):
        if line and not line.startswith("#"):
            source = line.translate(str.maketrans("⏎␍⇥", "\n\r\t"))
            text, spans = render(source, VARIABLES) or (None, [])
            cases.append({"template": source, "text": text} | ({"spans": spans} if spans else {}))
    return cases


def hashes(source: str) -> list[int | None]:
    """One for each chat under each setting, chats outermost; None where Jinja2 raises."""
    pairs = itertools.product(CHATS.values(), SETTINGS.values())
    results = (render(source, {"messages": chat, **setting}) for chat, setting in pairs)
    return [None if result is None else fnv1a(result[0]) for result in results]


def write(name: str, document: Json) -> None:
    """Gives each item of the document's lists and objects one line."""

    def lines(part: Any) -> str:
        if isinstance(part, dict):
            return "{\n" + ",\n".join(f'  "{key}": {json.dumps(item)}' for key, item in part.items()) + "\n}"
        if isinstance(part, list):
            return "[\n" + ",\n".join(f"  {json.dumps(item)}" for item in part) + "\n]"
        return json.dumps(part)

    body = ",\n".join(f'"{key}": {lines(part)}' for key, part in document.items())
    (FIXTURES / name).write_text("{" + body + "}\n")


def main() -> None:
    now = int(NOW.timestamp())
    write("language.json", {"now": now, "variables": VARIABLES, "cases": small_cases()})
    files = {path.name: hashes(path.read_text("utf-8")) for path in sorted(Path(sys.argv[1]).glob("*.jinja"))}
    config = json.loads(Path(hf_hub_download(HUB_MODEL, "tokenizer_config.json")).read_text("utf-8"))
    hub = {HUB_MODEL: hashes(config["chat_template"])}
    write("models.json", {"now": now, "chats": CHATS, "settings": SETTINGS, "files": files, "hub": hub})


if __name__ == "__main__":
    main()
