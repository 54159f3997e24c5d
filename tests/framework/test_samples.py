"""What may be shown of a row's values."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.framework.samples import masked, without_values
from headrace.framework.secrets import Secrets

SECRET = """password_hash Passwort UserPass PIN pinCode user.pw apiKey aws_access_key totp_seed
    CardNumber cvv2 session_id Kennwort contraseña mot_de_passe Authorization ConnectionString"""
PLAIN = """id key shipping passenger compass opinion author spin_class footprint business_name
    mapping session_count card_type"""


@pytest.mark.parametrize("column", SECRET.split())
def test_a_column_named_like_a_secret_is_hidden(column):
    assert masked(column, "value", Secrets()) == "***"


@pytest.mark.parametrize("column", PLAIN.split())
def test_other_columns_are_shown(column):
    for text in "$5.00 or $6", "https://example.com:8080/a@b", "ann@example.com":
        assert masked(column, text, Secrets()) == text


@pytest.mark.parametrize(
    "text",
    [
        "$2b$12$abcdefghijklmnopqrstuv",
        "$argon2id$v=19$m=65536,t=3,p=4$c2FsdA$aGFzaA",
        "pbkdf2_sha256$600000$salt$digest",
        "-----BEGIN RSA PRIVATE KEY-----\nMIIB",
        "Bearer eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.c2ln",
        '{"db": "postgresql://etl:hunter2@db/erp"}',
    ],
)
def test_a_value_that_looks_like_a_secret_is_hidden_in_any_column(text):
    assert masked("value", text, Secrets()) == "***"


@given(st.text(), st.integers(0, 250))
def test_masking_twice_changes_nothing(text, padding):
    once = masked("note", "x" * padding + text, Secrets())
    assert masked("note", once, Secrets()) == once


@pytest.mark.parametrize(
    "message",
    [
        "Duplicate entry 'it's secret' for key 'token'",
        "Incorrect integer value: 'secret' for column `v` at row 1",
        'invalid input syntax for type integer: "secret"',
        "Cannot insert duplicate key in object 'dbo.t'. The duplicate key value is (secret)",
        "Conversion failed when converting the varchar value 'secret' to data type int",
    ],
)
def test_messages_lose_the_values_that_they_quote(message):
    assert "secret" not in without_values(message)
    assert without_values(message).startswith(message[:15])
