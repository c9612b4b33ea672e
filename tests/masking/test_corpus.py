"""Masking is judged both ways: secrets must go, and ordinary values must stay."""

import json

import pytest

from tests.masking import corpus
from tests.masking.corpus import fill
from warrener.masking import FILTERED, mask, mask_code, mask_text

SEEDS = range(20)


@pytest.mark.parametrize("template", corpus.CREDENTIALS)
def test_a_credential_is_hidden_in_any_text(template):
    for seed in SEEDS:
        credential, secret = fill(template, seed)
        for sentence in corpus.SENTENCES:
            text = sentence.format(credential)
            for written in (text, json.dumps({"log": text})):
                assert secret not in mask_text(written)
        assert mask_text(mask_text(credential)) == mask_text(credential)


@pytest.mark.parametrize("name", corpus.SECRET_NAMES)
def test_any_value_under_a_secret_name_is_hidden(name):
    assert mask({name: "swordfish"}) == {name: FILTERED}
    assert mask({name: 493817}) == {name: FILTERED}
    assert mask_text(f"sent {name}=swordfish") == f"sent {name}={FILTERED}"
    assert mask_text(f"{{'{name}': 'swordfish'}}") == f"{{'{name}': '{FILTERED}'}}"


@pytest.mark.parametrize("name", corpus.AMBIGUOUS_NAMES)
def test_only_a_random_value_under_an_ambiguous_name_is_hidden(name):
    for seed in SEEDS:
        assert mask({name: fill("{a32}", seed)[0]}) == {name: FILTERED}
    assert mask({name: "customerInvoiceNumber2"}) == {name: "customerInvoiceNumber2"}


@pytest.mark.parametrize("template", corpus.ORDINARY_TEXTS)
def test_an_ordinary_text_stays(template):
    for seed in SEEDS:
        text, _ = fill(template, seed)
        assert mask(text) == text


@pytest.mark.parametrize(("name", "value"), corpus.ORDINARY_FIELDS)
def test_an_ordinary_field_stays(name, value):
    for seed in SEEDS:
        fields = {name: fill(value, seed)[0] if isinstance(value, str) else value}
        assert mask(fields) == fields


def test_the_service_of_a_secret_url_and_the_text_around_a_key_stay():
    text, _ = fill("POST https://hooks.slack.com/services/T{u8}/B{u8}/{a24} with ghp_{a36}: 404", 0)
    assert (
        mask_text(text) == f"POST https://hooks.slack.com/services/{FILTERED} with {FILTERED}: 404"
    )


def test_a_private_key_is_hidden_when_it_is_cut_short_or_read_line_by_line():
    key, secret = fill(corpus.PEM.format("RSA "), 0)
    assert secret not in mask_text(key[:120])
    assert secret not in "".join(mask_code(f'    "{line}\\n"') for line in key.splitlines())
