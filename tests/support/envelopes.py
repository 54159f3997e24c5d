"""Makes up answers, from the ways in which services spell and nest what stands around records."""

import json
import re
from dataclasses import dataclass, field

TOTALS = """total, total count, total results, total items, total elements, total records, count,
    total size, total entries, total rows, record count, item count, num found, nb hits,
    number of results, total customers, gesamt, gesamt anzahl, anzahl, treffer, total de registros,
    totale, totaal aantal, nombre total, cantidad, 总数"""
PAGE_COUNTS = """total pages, page count, last page, pages, num pages, nb pages, total page,
    seiten, anzahl seiten, total de paginas"""
TOKENS = """next, next token, next page token, next cursor, cursor, continuation token, offset,
    after, marker, next marker, bookmark, scroll id, page token, pagination token, end cursor,
    continue, weiter, nächste seite, page suivante, siguiente, próxima página, volgende"""
MORE = """has more, more, more records, has next, has next page, more items in collection,
    has more page, more data available, is truncated, incomplete results, exceeded transfer limit,
    hay más, tem mais, weitere einträge"""
LAST = "is last, last, last page, is last page, end of stream, letzte seite, última página"
NESTS = "", "", "meta", "paging", "pagination", "info", "meta.page", "additional_data.pagination"

REMARKS = [
    {"request_id": "req_8f14e45fceea167a"},
    {"traceId": "4bf92f3577b34da6a3ce929d0e0e4736", "correlation": "a1b2-c3d4"},
    {"timestamp": 1798790400, "generated_at": "2027-01-04T08:00:00Z", "utc_offset": 3600},
    {"status": 200, "message": "Request completed"},
    {"code": 0, "msg": "success", "result": 200},
    {"took": 4120, "timed_out": False, "_shards": {"total": 500, "failed": 0}},
    {"duration_ms": 312, "total_time": 871, "timing": {"total": 950}},
    {"version": 412, "apiVersion": "2.1", "schema": "v3", "revision": 9913},
    {"etag": "W/33a64df551425fcc", "checksum": "9e107d9d372bb6826bd81d3542a419d6"},
    {"rate_limit": {"limit": 5000, "remaining": 4987, "total": 5000, "reset": 1798794000}},
    {"quota_max": 10000, "quota_remaining": 9912, "credits": {"count": 900}},
    {"usage": {"total_tokens": 4096}, "total_bytes": 88211, "retry_count": 300},
    {"nextSyncToken": "CPDAlvWDx70CEPDAlvWDx70CGAU=", "csrf_token": "b7e23ec29af22b0b"},
    {"@odata.deltaLink": "/items?$deltatoken=R0usmcCM996a", "@odata.context": "/$metadata#items"},
    {"next_update": "2027-01-05T00:00:00Z", "next_invoice_number": 1043, "last_updated": 1798790},
    {"account": {"id": 4711, "followers_count": 880, "members": 412, "count": 977}},
    {"year": 2027, "customer_id": 4711, "warehouse": 977, "Mandant": 400},
    {"_links": {"self": {"href": "/items?page=1&limit=500"}, "docs": {"href": "/docs?page=2"}}},
    {"filter": {"after": "2026-01-01", "min_total": 900}, "learn_more": "https://example.com/a"},
    {"total_amount": 1250, "total_weight": 975, "grand_total_cents": 125000},
    {"sort": "createdAt", "cached": True, "archived": False, "next_day_delivery": True},
]
HEADERS = [
    {"X-RateLimit-Limit": 5000, "X-RateLimit-Remaining": 4987, "X-RateLimit-Reset": 1798794000},
    {"RateLimit-Remaining": 998, "X-Rate-Limit-Total": 1000, "X-Quota-Total": 9000},
    {"ETag": '"33a64df551425fcc"', "Age": 512, "Cache-Control": "max-age=600"},
    {"X-Request-Id": "f058ebd6-02f7", "X-Amz-Cf-Id": "eyJhIjoxfQ", "CF-Ray": "8a1f2c-FRA"},
    {"X-Runtime": 312, "X-Total-Time": 871, "X-Envoy-Upstream-Service-Time": 950},
    {"X-Cache-Hits": 812, "X-Request-Count": 4400, "X-DB-Query-Count": 300},
    {"X-CSRF-Token": "b7e23ec29af22b0b", "X-Auth-Token": "c29af22b", "x-ms-session-token": "0:4"},
    {"X-Shopify-Shop-Api-Call-Limit": "1/40", "X-Nextjs-Cache": "HIT", "X-Powered-By": "Next.js"},
    {"Access-Control-Expose-Headers": "X-Total-Count, X-Next-Page", "X-Api-Version": 20270104},
]


@dataclass
class Answer:
    ids: list[int]
    body: dict
    headers: dict = field(default_factory=dict)
    sign: str = ""
    """The path or header that says that there is more."""

    @property
    def response(self):
        return 200, self.headers, json.dumps(self.body)

    def put(self, random, names, value, nest):
        """Add a field under one of the names, in any style, and return its path."""
        words = random.choice(re.split(r",\s+", names)).split()
        if nest is None:
            name = "-".join(["X", *map(str.title, words)])
            if name.isascii():
                self.headers[name] = value if isinstance(value, str) else json.dumps(value)
                return name
        styles = "_".join(words), words[0] + "".join(map(str.title, words[1:])), "-".join(words)
        name, place = random.choice([*styles, "".join(map(str.title, words))]), self.body
        for key in filter(None, (nest or "").split(".")):
            place = place.setdefault(key, {})
        place[name] = value
        return f"{nest}.{name}" if nest else name


def plain(random):
    """Records among remarks that have nothing to do with paging."""
    ids = list(range(1, random.choice([1, 2, 3, 7, 10, 25, 50, 100, random.randint(1, 120)]) + 1))
    answer = Answer(ids, {"data": [{"id": n, "cost": 1000 + n, "qty": 40 + n} for n in ids]})
    for remark in random.sample(REMARKS, random.randint(0, 5)):
        (answer.body if random.random() < 0.7 else answer.body.setdefault("meta", {})).update(
            json.loads(json.dumps(remark))
        )
    for headers in random.sample(HEADERS, random.randint(0, 4)):
        answer.headers |= headers
    return answer


def whole(random):
    answer, nest = plain(random), random.choice([*NESTS, None])
    records = answer.body["data"]
    match random.randrange(9):
        case 0:
            answer.put(random, TOTALS, len(records), nest)
            answer.put(random, "per page, limit, page size", max(100, len(records)), nest)
            answer.put(random, "page, current page", 1, nest)
        case 1:
            answer.put(random, PAGE_COUNTS, 1, nest)
        case 2:
            answer.put(random, TOKENS, "" if nest is None else random.choice([None, ""]), nest)
        case 3:
            answer.put(random, "has more, has next page, more records", False, nest)
            answer.put(random, "cursor, end cursor, bookmark, after", "Y3Vyc29yOjI=", nest)
        case 4:
            answer.put(random, LAST, True, nest)
        case 5:
            amounts = [r["cost"] for r in records], [r["cost"] * r["qty"] for r in records]
            answer.put(random, "total, gesamt, totale", sum(random.choice(amounts)), "")
        case 6:
            answer.put(random, "invoice, tax, vat, subtotal, mwst, rechnung", 19, "")
            answer.put(random, "total, gesamt", random.choice([1190, 1190.5, "1190.00"]), "")
    return answer


def partial(random):
    answer, nest = plain(random), random.choice([*NESTS, None])
    names, value = random.choice(
        [
            (TOTALS, len(answer.ids) + random.randint(1, 900)),
            (PAGE_COUNTS, random.randint(2, 90)),
            (TOKENS, random.choice(["itr7/rec2", "Y3Vyc29yOjI=", "/items?p=2", "abc"])),
            (MORE, True),
            (LAST, False),
            ("next page, next offset, page suivante", len(answer.ids) + 1),
            ("remaining count, remaining items", random.randint(1, 900)),
        ]
    )
    answer.sign = answer.put(random, names, value, nest)
    return answer
