import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warrener import NonCriticalError
from warrener.tracking.cleanup import clean, user_id_of
from workers.sentry.convert import catcher_type_of, payload_of
from workers.sentry.envelope import Envelope
from workers.sentry.tests.harness import SAMPLES, envelope_of, needs_samples

# Where Hawk fails, says "Unknown: " or stores an object.
BETTER_TITLES = {
    "application_x_sentry_envelope-1706290053204": ["RuntimeException: "],
    "envelope_binary": ["hello world"],
    "envelope_no_len_w_eof": [],
    "envelope_no_len_w_new_line": [],
    "111": ['[API] Fout tijdens verbinden: "api op geen enkele uri bereikbaar"'],
    "top-level-message-no-exception": ["Error getting videos for user xxx; Failed to communicate"],
    "django_message_params": ["Here is a new error"],
    "go_file_not_found": ["*os.PathError: open ./test.txt: no such file or directory"],
    "sentry_cli_send_event_no_level": ["Lorem ipsum dolor sit amet"],
    "very_small_event": ["<unlabeled event>"],
    "javascript-message": ["event"],
}


def convert(event, **header):
    return msgspec.json.decode(msgspec.json.encode(payload_of(event, header)))


def raised(*frames, **more):
    return {"type": "E", "value": "v", "stacktrace": {"frames": list(frames)}, **more}


@needs_samples
def test_every_sample_has_hawks_title_and_catcher_type_or_a_better_title():
    results = json.loads((SAMPLES / "sentry/hawk-results.json").read_text())
    assert len(results) == 64
    for name, hawks in results.items():
        path = SAMPLES / "sentry" / name
        content = path.read_bytes()
        if path.suffix == ".json":
            content = envelope_of(json.loads(content))
        events = list(Envelope(content).events())
        if path.stem in BETTER_TITLES:
            for event, start in zip(events, BETTER_TITLES[path.stem], strict=True):
                assert convert(event)["title"].startswith(start), name
                assert catcher_type_of(event) == "errors/default", name
            continue
        for event, hawk in zip(events, hawks, strict=True):
            payload = convert(event)
            is_chain = len(payload["addons"]["sentry"].get("exceptions", ())) > 1
            assert payload.get("hawkTitle", payload["title"]) == hawk["title"] != "Unknown: ", name
            assert is_chain or payload["title"] == hawk["title"], name
            assert catcher_type_of(event) == hawk["catcherType"], name
            assert is_chain or hawk["frames"] in (0, len(payload.get("backtrace", []))), name


def test_lengths_count_bytes_and_an_attachment_cannot_pose_as_an_event():
    attachment = b'\xff\n{"type":"event"}\n{"message":"forged"}\n'
    event = '{"message":\n"ошибка 🐇"}'.encode()
    content = b'{}\n{"type":"attachment","length":%d}\n%b\n' % (len(attachment), attachment)
    content += b'{"type":"event","length":%d}\n%b\n' % (len(event), event)
    content += b'{"type":"event"}\r\n{"message":"cut \\ud83d \xd0"}\r\n\n'
    messages = [each["message"] for each in Envelope(content).events()]
    assert messages == ["ошибка 🐇", "cut \ufffd \ufffd"]


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"", "header cannot be read"),
        (b"[]", "header is not a JSON object"),
        (b"{}\nhunter2", "header of item 1"),
        (b'{}\n{"type":"event"}\n{"hunter2', "event in item 1"),
        (b'{}\n{"length":99999999999999999999999}\nhunter2', "length of item 1"),
        (b'{}\n{"length":-20}\nhunter2', "length of item 1"),
        (b'{}\n{"length":"hunter2"}\n', "length of item 1"),
        (b'{}\n{"type":"event"}\n' + b"[" * 100_000, "nested more than"),
        (b'{}\n{"type":"event"}\n' + b" " * 9_000_000, "the limit is"),
        (b"{}" + b"\n" * 1_000_000, "more than 2,000 items"),
        (envelope_of(*[{}] * 101), "more than 100 events"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_envelope_is_refused_without_being_quoted(content, reason):
    with pytest.raises(NonCriticalError, match=reason) as refusal:
        list(Envelope(content).events())
    assert "hunter2" not in str(refusal.value)


def test_an_event_gets_hawks_fields():
    inner = {"filename": "b.py", "lineno": 2, "colno": 3, "function": "f", "context_line": "two"}
    inner |= {"pre_context": ["one"], "post_context": [""], "vars": {"a": {"b": [1, None]}}}
    crumb = {"timestamp": "2026-01-01T00:00:00.5Z", "message": "m", "data": {"k": 1}}
    event = {
        "exception": {"values": [raised({"module": "a"}, inner)]},
        "level": "fatal",
        "contexts": {"os": {"name": "linux"}},
        "user": {"id": 0, "username": "name", "email": "name@example.com"},
        "breadcrumbs": {"values": [crumb]},
        "tags": {"a": "b"},
    }
    lines = [{"line": n, "content": code} for n, code in enumerate(["one", "two", ""], 1)]
    top = {"file": "b.py", "line": 2, "column": 3, "function": "f", "sourceCode": lines}
    assert convert(event, trace={"release": "1.0"}) == {
        "title": "E: v",
        "type": "fatal",
        "backtrace": [
            top | {"arguments": ["a.b.0=1", "a.b.1=null"]},
            {"file": "a", "line": 0, "module": "a"},
        ],
        "context": {"os": {"name": "linux"}},
        "user": {"id": "0", "name": "name", "username": "name", "email": "name@example.com"},
        "release": "1.0",
        "breadcrumbs": [{"timestamp": 1767225600.5, "message": "m", "data": {"k": 1}}],
        "addons": {
            "sentry": {
                "level": "fatal",
                "tags": {"a": "b"},
                "exceptions": [{"type": "E", "value": "v"}],
            }
        },
        "catcherVersion": "2.0.0",
    }


def test_a_chain_is_titled_by_what_was_raised_and_keeps_all_frames():
    chain = [raised({"filename": "cause"}), raised({"filename": "effect"}, type="Outer")]
    payload = convert({"exception": {"values": chain}})
    assert (payload["title"], payload["backtrace"][0]["file"]) == ("Outer: v", "effect")
    assert payload["hawkTitle"] == "E: v"
    assert payload["addons"]["sentry"]["exceptions"] == [
        {"type": "E", "value": "v", "backtrace": [{"file": "cause", "line": 0}]},
        {"type": "Outer", "value": "v"},
    ]


def test_fields_that_hawk_has_no_place_for_are_kept():
    frame = {"filename": "A.java", "module": "a.A", "in_app": True, "package": "a.jar"}
    error = raised(frame, mechanism={"handled": False}, thread_id=1)
    error["stacktrace"]["registers"] = {"pc": "0x1"}
    own = {"event_id": "a" * 32, "timestamp": 5.5, "logger": "shop", "sdk": {"name": "n"}, "x": 1}
    user = {"id": "7", "name": "Ann", "ip_address": "192.0.2.1", "data": {"plan": "gold"}}
    threads = [{"id": 1}, {"id": 2, "stacktrace": {"frames": [{"filename": "idle"}]}}]
    crumbs = [{"timestamp": 1, "origin": "auto"}]
    event = {"exception": [error], "user": user, "threads": threads, "breadcrumbs": crumbs}
    payload = clean(convert(own | event))
    assert (payload["user"], payload["breadcrumbs"]) == (user, crumbs)
    assert payload["backtrace"] == [{"file": frame.pop("filename"), "line": 0, **frame}]
    assert payload["addons"]["sentry"] == own | {
        "exceptions": [error | {"stacktrace": {"registers": {"pc": "0x1"}}}],
        "threads": [{"id": 1}, {"id": 2, "backtrace": [{"file": "idle", "line": 0}]}],
    }


def test_a_message_gets_the_frames_of_the_crashed_thread():
    threads = [raised({"filename": "idle"}), raised({"filename": "busy"}, crashed=True)]
    assert convert({"message": "m", "threads": threads})["backtrace"][0]["file"] == "busy"


@pytest.mark.parametrize(
    ("template", "params", "title"),
    [
        ("%s of %d, 5%%, %s", ["one", 2], "one of 2, 5%, %s"),
        ("{1} {0}", ["a", "b"], "b a"),
        ("%(user)s %(password)s", {"user": "u", "password": "p"}, "u [filtered]"),
        ("%999999999s {0:>999999999}", ["a"], "%999999999s {0:>999999999}"),
    ],
)
def test_a_log_template_is_filled_in(template, params, title):
    assert convert({"logentry": {"message": template, "params": params}})["title"] == title


def test_a_runaway_recursion_keeps_its_two_ends():
    frames = [{"lineno": line} for line in range(1, 5001)]
    lines = [frame["line"] for frame in convert({"exception": [raised(*frames)]})["backtrace"]]
    assert lines == [*range(5000, 4800, -1), *range(50, 0, -1)]


@pytest.mark.parametrize(
    ("entry", "kept"),
    [
        ({"message": "%s has password=%s", "params": ["ann", "hunter2"]}, ["ann", "[filtered]"]),
        ({"message": "pin=%(p)s", "params": {"p": 1234}}, {"p": "[filtered]"}),
        ({"message": "token=%s", "params": ["hunter2" * 200]}, ["[filtered]"]),
        ({"formatted": "token=hunter2", "params": ["hunter2"]}, ["[filtered]"]),
        ({"message": "%s has %d", "params": ["ann", 2]}, ["ann", 2]),
    ],
)
def test_a_parameter_that_its_log_line_names_as_a_secret_is_hidden(entry, kept):
    assert clean(convert({"logentry": entry}))["addons"]["sentry"]["logentry"]["params"] == kept


def test_a_secret_given_to_console_log_is_hidden_among_its_arguments():
    crumb = {"message": "password: hunter2", "data": {"arguments": ["password:", "hunter2"]}}
    [kept] = clean(convert({"breadcrumbs": [crumb]}))["breadcrumbs"]
    assert kept["message"] == "password: [filtered]"
    assert kept["data"] == {"arguments": ["password:", "[filtered]"]}


def test_no_secret_outlives_the_groupers_cleaning():
    card = "4242424242424242"
    hidden = {
        "password": "hunter2\nhunter2; a=hunter2",
        "form": {"secret": {"deep": ["hunter2"]}, "numbers": [int(card), f"'{card}'"]},
        "pairs": [["'Authorization'", "'hunter2'"]],
        "fields": [{"name": "api_key", "value": "hunter2"}],
    }
    event = {
        "exception": [raised({"vars": hidden}), raised({"vars": hidden}, value=hidden)],
        "request": {
            "headers": [["Cookie", "a=hunter2"], ["X-Api-Key", "hunter2"]],
            "cookies": {"a": "hunter2"},
            "query_string": "a=1&password=hunter2",
        },
        "breadcrumbs": [{"message": f"paid by {card}", "data": hidden}, {"message": hidden}],
        "contexts": hidden,
        "extra": hidden,
    }
    stored = json.dumps(clean(convert(event)))
    assert "hunter2" not in stored and card not in stored
    assert "pairs.0.1=[filtered]" in stored


def places_in(value):
    keys = value if isinstance(value, dict) else range(len(value))
    for key in keys:
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places_in(value[key])


ODD = [None, True, -1, 1e308, 10**30, "", "0001-01-01T00:00:00+23:00", [], [[{}]], {"values": 1}]


@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(0, 70), st.sampled_from(ODD)), min_size=1, max_size=8))
def test_any_value_in_any_field_still_gives_an_event(changes):
    frame = {"filename": "f", "function": "f", "lineno": 2, "colno": 1, "vars": {"a": [1]}}
    frame |= {"pre_context": ["a"], "context_line": "b", "post_context": ["c"]}
    event = {
        "exception": {"values": [raised(frame), raised({})]},
        "threads": [raised({}, crashed=True)],
        "message": {"formatted": "f"},
        "logentry": {"message": "%s", "params": ["a"]},
        "breadcrumbs": [{"timestamp": 1, "message": "m", "data": {}}],
        "request": {"headers": {"User-Agent": "u"}},
        "user": {"id": 1, "email": "e"},
        "sdk": {"name": "n"},
        "level": "info",
        "release": "1",
    }
    places = list(places_in(event))
    for index, value in changes:
        container, key = places[index % len(places)]
        container[key] = value
    payload = convert(event)
    assert payload["title"] and isinstance(payload["title"], str)
    assert all(type(each["line"]) is int for each in payload.get("backtrace", []))
    assert catcher_type_of(event) == "errors/default"


def test_users_without_an_id_are_told_apart_by_what_they_have():
    users = [{"email": "a@example.com"}, {"username": "b", "email": "c"}, {"ip_address": "::1"}]
    users += [{"segment": "d"}, {"ip_address": "{{auto}}"}]

    ids = [user_id_of(convert({"message": "m", "user": user})) for user in users]

    assert ids == ["a@example.com", "b", "::1", None, None]
