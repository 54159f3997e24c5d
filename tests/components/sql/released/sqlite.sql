-- A dump of the target after one run of version 0.1.0. Never edit it.
CREATE TABLE "_headrace_rejects" ("id" VARCHAR(40) NOT NULL, "job" VARCHAR(200), "target" VARCHAR(300) NOT NULL, "rejected_at" INTEGER, "detail" TEXT, PRIMARY KEY ("id"));
INSERT INTO "_headrace_rejects" VALUES('f9c8862029e63055d851930d55f6edecf8fe8f09','Import','stock',1799064000,'{"action":"reject","key":{"id":"2"},"before":{},"after":{"id":"2","count":"many"},"reason":"column count (INTEGER): ''many'' is not a valid integer"}');
CREATE TABLE "_headrace_tables" ("id" VARCHAR(40) NOT NULL, "job" VARCHAR(200), "target" VARCHAR(300) NOT NULL, "state" TEXT, PRIMARY KEY ("id"));
INSERT INTO "_headrace_tables" VALUES('19e31855895cc9f04d200a1db47bbae401d57379','Import','orders','{"version":1,"created":true,"columns":["id","größe","code","price","remark","at","_deleted_at"],"position":{"newest":"2027-01-04 08:00:00.25\t3","circumstances":"914118c2334f414536aaa75a29898f8fe84c301f","read_at":"2027-01-04T12:00:00Z","compared_at":"2027-01-04T12:00:00Z"}}');
INSERT INTO "_headrace_tables" VALUES('f193984d25e30c80100b5865bf82cdfe7d74043f','Import','stock','{"version":1,"created":true,"columns":["id","count","_deleted_at"],"position":null}');
CREATE TABLE "orders" ("id" INTEGER NOT NULL, "größe" VARCHAR(5), "code" VARCHAR(2), "price" NUMERIC(8,2), "remark" TEXT, "at" DATETIME NOT NULL, "_deleted_at" TIMESTAMPTZ, PRIMARY KEY ("id"));
INSERT INTO "orders" VALUES(1,'S','DE',19.9,'first','2027-01-01 08:00:00',NULL);
INSERT INTO "orders" VALUES(2,'M','AT',1,NULL,'2027-01-02 08:00:00',NULL);
INSERT INTO "orders" VALUES(3,'L','CH',5.25,'it''s last','2027-01-04 08:00:00.250000',NULL);
CREATE TABLE "stock" ("id" INTEGER NOT NULL, "count" INTEGER, "_deleted_at" TIMESTAMPTZ, PRIMARY KEY ("id"));
INSERT INTO "stock" VALUES(1,5,NULL);
