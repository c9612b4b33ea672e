"""Which payloads share a key. The right answers are model-labelled."""

import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from warrener.tracking.grouping.frames import own_frame
from warrener.tracking.grouping.key import key_of
from warrener.tracking.grouping.messages import without_values
from warrener.tracking.grouping.title_groups import is_same_bug
from warrener.tracking.labels import labels_of


def key(payload):
    return key_of(payload, "errors/python", payload["title"])


def frame(file, function="pay", **more):
    return {"file": file, "function": function, "line": 10, **more}


def raised(*frames, title="ValueError: boom", **more):
    return {"title": title, "backtrace": list(frames), **more}


@pytest.mark.parametrize(
    "values",
    [
        ("7", "-12", "3.25", "1,204,000", "1e9"),
        ("9ec79c33-ec99-42ab-8353-589fcb2e04dc", "abcdefab-cdef-4bcd-abcd-abcdefabcdef"),
        ("10.0.0.1:5432", "192.168.1.20", "2001:db8::ff00:42:8329", "aa:bb:cc:0d:ee:ff"),
        ("0x7f3a2c0b1d90", "0xdeadbeef", "5e4ff518628a6c714515f4da", "deadbeefcafe", "a1"),
        ("ann@example.com", "bob.lee+x@mail.example.org", "[filtered]"),
        ("https://example.com/a?b=c", "amqp://broker:5672/shop"),
        ("30s", "1.5 seconds", "250 ms", "1h 5m", "0:00:05.120", "2 minutes"),
        ("2026-01-05T10:00:00Z", "Tue Jan  5 19:24:10 UTC 2027", "3 March 2025", "1/5/27 7:24 PM"),
        ("Zk3p-Qw8_rTxYb2LmNv0aA", "qWeRtYuIoPaSdFgHjK", "k3j4h5g6", "dGhpcyBpcyBhIHRva2Vu1A=="),
        ("cus_N8a7sd6f", "cus_9"),
        ("[1, 2, 3]", "[4]"),
        ("/tmp/tmpab_cdxyz/a.csv", "/tmp/tmpqwe8rty1/a.csv"),
    ],
    ids=lambda values: values[0],
)
def test_values_of_one_kind_leave_the_same_message(values):
    assert len({without_values(f"cannot use {value} here") for value in values}) == 1


@pytest.mark.parametrize(
    "message",
    [
        "ValueError: boom",
        "Base64Error: bad padding",
        "AbstractSingletonProxyFactoryBean has no getXMLHttpRequest",
        "Cannot read properties of undefined (reading 'total')",
        "It May be a dead face in std::vec::Vec",
        "a long message " * 500,
    ],
    ids=lambda message: message[:20],
)
def test_a_title_with_no_values_is_hashed_as_hawk_does(message):
    assert key({"title": message}) == ("message", "errors/python" + message)


@pytest.mark.parametrize(
    ("file", "module"),
    [("views.py", "api.{}.views"), ("users.js", "api.{}:users"), ("src/{}/users.ts", "")],
)
def test_two_versions_of_an_api_stay_apart(file, module):
    one, other = (frame(file.format(name), module=module.format(name)) for name in ("v1", "v2"))
    assert key(raised(one)) != key(raised(other))


def test_names_with_a_digit_stay_apart():
    assert without_values("S3 is down") != without_values("EC2 is down")


@pytest.mark.parametrize("unit", ["a", "a.", "1:", "a@", "-", "Jan ", "x://", "Ab", "a$"])
def test_no_text_takes_long(unit):
    text, started = unit * 1_000_000, time.process_time()
    key(raised(frame(text, text, module=text, column=999), title=text))
    assert time.process_time() - started < 5


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (frame("pay.py"), frame("pay.py") | {"line": 99}),
        (frame("/srv/releases/41/pay.py"), frame("C:\\shop\\pay.py")),
        (frame("/srv/blue/orders/views.py"), frame("/opt/green/orders/views.py")),
        (frame("/srv/shop-1.2/index.js"), frame("/srv/20260105/index.js")),
        (frame("a.py", module="shop.pay"), frame("b.py", module="shop.pay")),
        (frame("https://a.example/app.3f2a9c1b.js?v=1"), frame("http://b/x/app.77ab01cd.js")),
        (frame("https://a.example/cart-BxK3_9aZ.js"), frame("https://a.example/cart-DqWeRt-y.js")),
        (frame("../src/pay.js", mapped=True), frame("webpack://shop/./src/pay.js", mapped=True)),
        (frame("A.java", "lambda$pay$0"), frame("A.java", "lambda$pay$3")),
        (frame("A", module="a.Pay$$EnhancerByCGLIB$$1f"), frame("A", module="a.Pay$$Lambda$7")),
        (frame("a.cs", "<Pay>b__0_1"), frame("a.cs", "<Pay>b__4_0")),
        (frame("a.go", "pay.func1"), frame("a.go", "pay.func2")),
        (frame("a.rs", "pay::h0123456789abcdef"), frame("a.rs", "pay::hfedcba9876543210")),
        (frame("a.js", "async Object.pay [as run]"), frame("a.js", "pay")),
        (frame("https://a.example/a.js", "Cart.pay"), frame("https://a.example/a.js", "pay/<")),
    ],
)
def test_what_changes_between_deploys_does_not_count(one, other):
    assert key(raised(one, title="KeyError: 'a'")) == key(raised(other, title="KeyError: 'b'"))
    assert key(raised(one)).grouped_by == "stack"


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (frame("a.py", "step1"), frame("a.py", "step2")),
        (frame("step_1.py"), frame("step_2.py")),
        (frame("/srv/orders/views.py"), frame("/srv/users/views.py")),
        (frame("orders/pay.py"), frame("users/pay.py")),
        (frame("one.py", module="__main__"), frame("two.py", module="__main__")),
        (frame("https://a.example/user-settings.js"), frame("https://a.example/user-profiles.js")),
        (frame("a.js", "Cart.total"), frame("a.js", "Order.total")),
        (frame("a.js", "a", column=9), frame("a.js", "b", column=9)),
    ],
)
def test_other_code_is_another_bug(one, other):
    assert key(raised(one)) != key(raised(other))


def test_only_the_applications_frames_count_and_an_alert_points_to_them():
    own = frame("/srv/shop/pay.py")
    libraries = [
        frame("/venv/lib/python3.11/site-packages/django/db/utils.py"),
        frame("/usr/lib/python3.12/json/decoder.py", in_app=True),
        frame("webpack:///node_modules/react/index.js", in_app=True, mapped=True),
        frame("Thread.java", module="java.lang.Thread"),
        frame("other.py", in_app=False),
    ]
    for library in libraries:
        assert key(raised(library, own)) == key(raised(own))
        assert own_frame([library, own]) is own
    assert key(raised(libraries[0])) != key(raised(libraries[1]))


def test_a_stack_overflow_is_one_bug_wherever_it_ends():
    cycle, title = [frame("a.py", "even"), frame("a.py", "odd")] * 9, "RecursionError: too deep"
    assert key(raised(frame("a.py", "log"), *cycle, title=title)) == key(
        raised(*cycle[1:], title=title)
    )


def test_minified_frames_leave_the_message_to_decide():
    def minified(title, name):
        bundle = frame("https://a.example/app.js", name, column=5000)
        return key(raised(bundle, frame("https://a.example/cart", "onclick"), title=title))

    assert minified("TypeError: t.pay is not a function", "a") == minified(
        "TypeError: Ke.pay is not a function", "b"
    )
    assert minified("TypeError: no cart", "a") != minified("TypeError: no user", "a")


def test_a_fingerprint_may_hold_variables():
    def marked(*fingerprint, **more):
        return key(raised(frame("a.py"), fingerprint=list(fingerprint), **more))

    assert marked("{{ default }}") == marked() == key(raised(frame("a.py")))
    assert marked("{{default}}", "a") == marked("{{ default }}", "a") != marked("a")
    assert marked("a", "b") != marked("ab")
    assert marked("{{ tags.shop }}", tags={"shop": 1}) != marked("{{ tags.shop }}", tags={})
    assert marked("{{ type }}", title="A: x") == marked("{{ type }}", title="A: y")


NAMES = st.sampled_from(
    [
        *("type", "value", "backtrace", "mechanism", "exception_id", "parent_id", "source", "file"),
        *("is_exception_group", "function", "module", "line", "column", "sourceCode", "message"),
    ]
)
ANY = st.recursive(
    st.sampled_from([None, True, 0, 1, 1.5, "", "a %s", "{{ type }}", "{{ function }}"]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=6),
    max_leaves=15,
)
FIELDS = st.dictionaries(
    st.sampled_from(
        ["exceptions", "backtrace", "fingerprint", "logentry", "tags", "type", "level"]
    ),
    ANY,
)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(FIELDS, FIELDS)
def test_any_payload_has_a_key_and_labels_and_is_its_own_bug(fields, sentry):
    payload = fields | {"title": "E: v", "addons": {"sentry": sentry}}
    assert key(payload).text
    assert all(isinstance(label, str) for label in labels_of(payload))
    assert is_same_bug(payload, payload, stored_by_hawk=False)
