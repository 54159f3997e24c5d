-- A dump of the target after one run of version 0.1.0. Never edit it.
CREATE SCHEMA headrace;
CREATE TABLE headrace.rejects (
    id character varying(40) NOT NULL,
    job character varying(200),
    target character varying(300) NOT NULL,
    rejected_at bigint,
    detail text
);
CREATE TABLE headrace.tables (
    id character varying(40) NOT NULL,
    job character varying(200),
    target character varying(300) NOT NULL,
    state text
);
CREATE TABLE public.orders (
    id integer NOT NULL,
    "größe" character varying(5),
    code character(2),
    price numeric(8,2),
    remark text,
    at timestamp(3) without time zone NOT NULL,
    _deleted_at timestamp with time zone
);
CREATE TABLE public.stock (
    id integer NOT NULL,
    count bigint,
    _deleted_at timestamp with time zone
);
INSERT INTO headrace.rejects VALUES ('f9c8862029e63055d851930d55f6edecf8fe8f09', 'Import', 'stock', 1799064000, '{"action":"reject","key":{"id":"2"},"before":{},"after":{"id":"2","count":"many"},"reason":"column count (bigint): ''many'' is not a valid integer"}');
INSERT INTO headrace.tables VALUES ('19e31855895cc9f04d200a1db47bbae401d57379', 'Import', 'orders', '{"version":1,"created":true,"columns":["id","größe","code","price","remark","at","_deleted_at"],"position":{"newest":"2027-01-04 08:00:00.25\t3","circumstances":"914118c2334f414536aaa75a29898f8fe84c301f","read_at":"2027-01-04T12:00:00Z","compared_at":"2027-01-04T12:00:00Z"}}');
INSERT INTO headrace.tables VALUES ('f193984d25e30c80100b5865bf82cdfe7d74043f', 'Import', 'stock', '{"version":1,"created":true,"columns":["id","count","_deleted_at"],"position":null}');
INSERT INTO public.orders VALUES (1, 'S', 'DE', 19.90, 'first', '2027-01-01 08:00:00', NULL);
INSERT INTO public.orders VALUES (2, 'M', 'AT', 1.00, NULL, '2027-01-02 08:00:00', NULL);
INSERT INTO public.orders VALUES (3, 'L', 'CH', 5.25, 'it''s last', '2027-01-04 08:00:00.25', NULL);
INSERT INTO public.stock VALUES (1, 5, NULL);
ALTER TABLE ONLY headrace.rejects
    ADD CONSTRAINT rejects_pkey PRIMARY KEY (id);
ALTER TABLE ONLY headrace.tables
    ADD CONSTRAINT tables_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.orders
    ADD CONSTRAINT orders_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.stock
    ADD CONSTRAINT stock_pkey PRIMARY KEY (id);
