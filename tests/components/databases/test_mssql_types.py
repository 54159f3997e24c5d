"""SQL Server's types, literals and errors, as far as they can be checked without a server."""

import sys
from datetime import UTC, date, datetime, time
from decimal import Decimal
from types import SimpleNamespace

import pymssql
import pytest
from servers import free_port
from sqlalchemy.dialects.mssql.pymssql import dialect

from headrace.components.databases import SqlDatabase, Unreachable
from headrace.components.databases.mssql import SESSION
from headrace.components.databases.mssql.catalog import column_type
from headrace.components.databases.portable import ColumnMapping, Name
from headrace.components.databases.portable.transfer import _bag
from headrace.components.encodings.copy_text import COPY_TEXT
from headrace.components.values import Unfit
from headrace.framework import Column, ColumnType, ConfigError, Kind

BIN2 = " COLLATE Latin1_General_100_BIN2"


@pytest.fixture
def session():
    sent = []
    connection = SimpleNamespace(
        dialect=dialect(),
        connection=SimpleNamespace(driver_connection=None),
        exec_driver_sql=lambda statement, **_: sent.append(statement),
        sent=sent,
    )
    return SESSION(connection)


def literal(session, value, native):
    session.transfer.insert(Name(None, "t"), [Column("v", column_type(native))], [[value]], 1)
    return session.connection.sent.pop().partition("VALUES (")[2].removesuffix(", 1)")


@pytest.mark.parametrize(
    ("type", "declared"),
    [
        (ColumnType(Kind.INTEGER, 8), "smallint"),  # A tinyint has no sign.
        (ColumnType(Kind.INTEGER, 64, unsigned=True), "decimal(20,0)"),
        (ColumnType(Kind.DECIMAL, 38, 12), "decimal(38,12)"),
        (ColumnType(Kind.DECIMAL, 39, 12), "nvarchar(max)"),
        (ColumnType(Kind.DECIMAL), "nvarchar(max)"),
        (ColumnType(Kind.TEXT, 2000), "nvarchar(4000)"),
        (ColumnType(Kind.TEXT, 2001), "nvarchar(max)"),
        (ColumnType(Kind.TIMESTAMP), "datetime2(6)"),
        (ColumnType(Kind.INSTANT, scale=0), "datetimeoffset(0)"),
        (column_type("tinyint"), "tinyint"),
        (column_type("timestamp"), "varbinary(8)"),
        (column_type("sql_variant"), "nvarchar(max)"),
        (column_type("varchar(9) COLLATE Greek_CI_AS"), "varchar(9) COLLATE Greek_CI_AS"),
    ],
    ids=str,
)
def test_a_column_is_declared_to_hold_every_value(session, type, declared):
    assert session.storage.declare([Column("v", type)], ())[0].type.native == declared


def test_the_strings_of_a_key_share_900_bytes(session):
    kinds = Kind.INTEGER, Kind.TEXT, Kind.BINARY
    declared = session.storage.declare([Column(k, ColumnType(k)) for k in kinds], kinds)
    assert [c.type.native for c in declared] == ["bigint", f"nvarchar(220){BIN2}", "varbinary(441)"]


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [("datetime", "datetime2(3)"), ("money", "decimal(19,4)"), ("varchar(9)", "nvarchar(9)")],
)
def test_an_old_type_does_not_stand_in_for_its_successor(session, narrow, wide):
    assert session.storage.holds(column_type(wide), column_type(narrow))
    assert not session.storage.holds(column_type(narrow), column_type(wide))


def test_the_seventh_digit_stays_text_and_fits_only_where_there_is_room(session):
    column = Column("v", column_type("datetime2(7)"))
    given = [("2027-01-04 08:00:00.1234560",), ("2027-01-04 08:00:00.1234567",)]
    page = session.transfer.encoded(given, [column], [COPY_TEXT])
    assert page.data == [(datetime(2027, 1, 4, 8, 0, 0, 123456),), given[1]]
    assert session.transfer.fit(given[1], ColumnMapping(column, column, True)) == (
        list(given[1]),
        {},
    )
    coarser = Column("v", column_type("datetime2(6)"))
    assert session.transfer.fit(given[1], ColumnMapping(column, coarser, False))[1].keys() == {0}


@pytest.mark.parametrize(
    ("native", "value", "answer", "same"),
    [
        ("datetime", datetime(2027, 1, 4, 0, 0, 0, 3000), "2027-01-04 00:00:00.003", True),
        ("datetime", datetime(2027, 1, 4, 0, 0, 0, 2000), "2027-01-04 00:00:00.003", False),
        ("datetimeoffset(0)", datetime(1, 1, 1, tzinfo=UTC), "0001-01-01 00:00:00 +00:00", True),
        ("time(7)", "08:00:00.1234567", "08:00:00.1234567", True),
        ("varchar(9)", "Ω", "O".encode("utf-16-le"), False),
        ("char(3)", "a", "a  ".encode("utf-16-le"), True),
        ("real", 0.1, 0.10000000149011612, True),
        ("money", Decimal("1.5"), Decimal("1.5000"), True),
    ],
)
def test_reading_back_shows_what_the_server_has_changed(session, native, value, answer, same):
    columns = [Column("v", column_type(native))]
    stored = session.transfer.encoded([(answer,)], columns, ()).data
    assert (_bag([[value]], columns) == _bag(stored, columns)) is same


@pytest.mark.parametrize(
    ("native", "value", "spelled"),
    [
        ("nvarchar(9)", "it's", "N'it''s'"),
        ("nvarchar(9)", "\\\n", "CAST(0x5c000a00 AS nvarchar(max))"),
        ("nvarchar(9)", "\0", "CAST(0x0000 AS nvarchar(max))"),
        ("varbinary(9)", b"", "0x"),
        ("float", 0.1, "1.0000000000000001e-01"),
        ("decimal(9,8)", Decimal("1e-8"), "0.00000001"),
        ("date", date.min, "'0001-01-01'"),
        ("time(6)", time(8, 0, 10), "'08:00:10'"),
        ("datetime", datetime(2027, 1, 4, 8, 0, 0, 10000), "'2027-01-04T08:00:00.01'"),
    ],
)
def test_literals(session, native, value, spelled):
    assert literal(session, value, native) == spelled


@pytest.mark.parametrize(
    ("native", "value"),
    [
        ("datetime", datetime(1752, 12, 31)),
        ("smalldatetime", datetime(2079, 6, 7)),
        ("smallmoney", Decimal("214748.3648")),
        ("float", float("nan")),
        ("decimal(9,2)", Decimal("Infinity")),
        ("date", "infinity"),
        ("time(6)", "25:00:00"),
        ("sql_variant", "1"),
    ],
)
def test_what_would_end_the_transaction_is_refused_beforehand(session, native, value):
    with pytest.raises(Unfit):
        literal(session, value, native)


def test_errors_are_read_from_either_driver():
    odbc = "[23000] [Microsoft][ODBC Driver 18][SQL Server]Twice (1). (2627) (SQLExecDirectW)"
    for error in Exception("23000", odbc), pymssql.IntegrityError(2627, b"Twice (1)."):
        assert (SESSION.refusal(error), SESSION.transient(error)) == (True, False)
        assert SESSION.message(error) == "Twice (1)"
    assert SESSION.transient(pymssql.OperationalError((20009, b"Unable to connect")))
    assert not SESSION.transient(pymssql.OperationalError(1222, b"Lock request time out"))


def test_errors_without_a_number_are_told_by_their_class_and_words():
    class IntegrityError(Exception):
        pass

    assert SESSION.refusal(IntegrityError("Driver Error: Integrity constraint violation"))
    deadlock = Exception("DDBC Error: Transaction has been chosen as the deadlock victim.")
    assert (SESSION.transient(deadlock), SESSION.refusal(deadlock)) == (True, False)
    assert SESSION.number(Exception("DDBC Error: Lock request time out period exceeded.")) == 1222


def test_a_server_that_is_away_is_named_in_the_drivers_words():
    with pytest.raises(Unreachable, match="database erp: Unable to connect"):
        SqlDatabase(f"mssql://etl:secret@127.0.0.1:{free_port()}/erp", "erp").check()


def test_the_driver_is_pymssql_unless_the_url_names_another(monkeypatch):
    assert SqlDatabase("mssql+pyodbc://etl@dsn").url.drivername == "mssql+pyodbc"
    assert SqlDatabase("mssql://etl@127.0.0.1/erp").url.drivername == "mssql+pymssql"
    monkeypatch.setitem(sys.modules, "pymssql", None)
    with pytest.raises(ConfigError, match=r"headrace\[mssql\]"):
        SqlDatabase("mssql://etl@127.0.0.1/erp").check()
