"""Places where the trials of test_exactness.py have cut a connection, and the run has failed."""

from links import Link
from mirrors import Mirror


def test_a_connection_that_is_lost_while_the_staged_rows_are_dropped(shop, new_database):
    erp, due = new_database("mariadb", "erp"), []

    def tap(request, _):
        if b"DROP TEMPORARY TABLE" in request and due:
            due.pop()()

    with Link() as link:
        # MySQL offers TLS by itself, which would hide the statement from the tap.
        url = link.to(f"{erp.config_url}?ssl-mode=DISABLED", tap)
        job = Mirror(shop, type(erp)(erp.kind, url, erp.name)).fill()
        job.run()
        shop.run("UPDATE t SET v = 'new' WHERE id = 1")
        due.append(link.cut)
        job.run()
    assert not due
    assert erp.run("SELECT v FROM t WHERE id = 1") == [("new",)]
