CREATE SCHEMA headrace;
CREATE TABLE headrace.journal (
    id bigint NOT NULL,
    run bigint NOT NULL,
    job text NOT NULL,
    task text NOT NULL,
    written double precision NOT NULL,
    expires double precision,
    record text NOT NULL
);
CREATE SEQUENCE headrace.journal_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE headrace.journal_id_seq OWNED BY headrace.journal.id;
CREATE TABLE headrace.undo_calls_0fdf8e4f8d (
    _old0_id integer,
    _old1_at timestamp without time zone,
    _entry bigint
);
CREATE TABLE headrace.undo_days_7c8e9ba3b4 (
    _old0_at date,
    _old1_n integer,
    _new0_n integer,
    _entry bigint
);
CREATE TABLE headrace.undo_days_ec282a997a (
    _new0_at date,
    _new1_n integer,
    _entry bigint
);
CREATE TABLE headrace.undo_items_27d0e97f77 (
    _old0_id integer,
    _old1_order_id integer,
    _old2_label character varying(20),
    _entry bigint
);
CREATE TABLE headrace.undo_links_cdd8ee8528 (
    _old0_person integer,
    _old1_note character varying(9),
    _entry bigint
);
CREATE TABLE headrace.undo_links_e038fd52d0 (
    _new0_person integer,
    _new1_note character varying(9),
    _entry bigint
);
CREATE TABLE headrace.undo_notes_5844ce30c7 (
    _old0_id integer,
    _old1_order_id integer,
    _new0_order_id integer,
    _entry bigint
);
CREATE TABLE headrace.undo_old_orders_aec84a3204 (
    _new0_id integer,
    _new1_person integer,
    _new2_total numeric(12,4),
    _entry bigint
);
CREATE TABLE headrace.undo_orders_6f60688b14 (
    _old0_id integer,
    _old1_person integer,
    _old2_total numeric(12,4),
    _entry bigint
);
CREATE TABLE headrace.undo_orders_b067ebfe53 (
    _old0_id integer,
    _old1_person integer,
    _new0_person integer,
    _entry bigint
);
CREATE TABLE headrace.undo_people_538da7d72f (
    _old0_id integer,
    _old1_mail character varying(20),
    _old2_country character varying(2),
    _old3_seen timestamp without time zone,
    _entry bigint
);
CREATE TABLE headrace.undo_people_a2e894022c (
    _old0_id integer,
    _old1_country character varying(2),
    _new0_country character varying(2),
    _entry bigint
);
CREATE TABLE public.calls (
    id integer NOT NULL,
    at timestamp without time zone
);
CREATE TABLE public.days (
    at date NOT NULL,
    n integer
);
CREATE TABLE public.items (
    id integer NOT NULL,
    order_id integer,
    label character varying(20)
);
CREATE TABLE public.links (
    person integer NOT NULL,
    note character varying(9) DEFAULT '-'::character varying
);
CREATE TABLE public.notes (
    id integer NOT NULL,
    order_id integer
);
CREATE TABLE public.old_orders (
    id integer,
    person integer,
    total numeric(12,4)
);
CREATE TABLE public.orders (
    id integer NOT NULL,
    person integer,
    total numeric(12,4)
);
CREATE TABLE public.people (
    id integer NOT NULL,
    mail character varying(20),
    country character varying(2),
    seen timestamp without time zone
);
ALTER TABLE ONLY headrace.journal ALTER COLUMN id SET DEFAULT nextval('headrace.journal_id_seq'::regclass);
INSERT INTO headrace.journal VALUES (1, 1, 'Tidy', 'Orders', 1799070457.652776, 4952670457.535538, '{"steps":[{"action":"inserted","table":[null,"old_orders"],"key":["id"],"old":[],"new":["id","person","total"],"store":["headrace","undo_old_orders_aec84a3204"],"entry":3526497089586462730,"ties":[{"child":[null,"old_orders"],"columns":["id"],"parent":[null,"orders"],"parent_columns":["id"],"on_delete":"NO ACTION"}],"stamps":[],"broken":[]},{"action":"deleted","table":[null,"orders"],"key":["id"],"old":["id","person","total"],"new":[],"store":["headrace","undo_orders_6f60688b14"],"entry":3526497089586462728,"ties":[],"stamps":[],"broken":[]}],"folders":[],"whole":false}');
INSERT INTO headrace.journal VALUES (2, 1, 'Tidy', 'Orders', 1799070457.66565, 4952670457.535538, '{"steps":[{"action":"inserted","table":[null,"old_orders"],"key":["id"],"old":[],"new":["id","person","total"],"store":["headrace","undo_old_orders_aec84a3204"],"entry":3526497089586462733,"ties":[{"child":[null,"old_orders"],"columns":["id"],"parent":[null,"orders"],"parent_columns":["id"],"on_delete":"NO ACTION"}],"stamps":[],"broken":[]},{"action":"updated","table":[null,"notes"],"key":["id"],"old":["id","order_id"],"new":["order_id"],"store":["headrace","undo_notes_5844ce30c7"],"entry":3526497089586462732,"ties":[],"stamps":[],"broken":[]},{"action":"deleted","table":[null,"orders"],"key":["id"],"old":["id","person","total"],"new":[],"store":["headrace","undo_orders_6f60688b14"],"entry":3526497089586462731,"ties":[],"stamps":[],"broken":[]}],"folders":[],"whole":false}');
INSERT INTO headrace.journal VALUES (3, 1, 'Tidy', 'Items', 1799070457.712433, 4952670457.535538, '{"steps":[{"action":"deleted","table":[null,"items"],"key":["id"],"old":["id","order_id","label"],"new":[],"store":["headrace","undo_items_27d0e97f77"],"entry":366994604588793856,"ties":[],"stamps":[],"broken":[]}],"folders":[],"whole":false}');
INSERT INTO headrace.journal VALUES (4, 1, 'Tidy', 'Countries', 1799070457.750623, 4952670457.535538, '{"steps":[{"action":"updated","table":[null,"people"],"key":["id"],"old":["id","country"],"new":["country"],"store":["headrace","undo_people_a2e894022c"],"entry":2723436533049720832,"ties":[],"stamps":[],"broken":[]}],"folders":[],"whole":false}');
INSERT INTO headrace.journal VALUES (5, 1, 'Tidy', 'People', 1799070457.844434, 4952670457.535538, '{"steps":[{"action":"updated","table":[null,"orders"],"key":["id"],"old":["id","person"],"new":["person"],"store":["headrace","undo_orders_b067ebfe53"],"entry":4445128046827012099,"ties":[{"child":[null,"orders"],"columns":["person"],"parent":[null,"people"],"parent_columns":["id"],"on_delete":"NO ACTION"}],"stamps":[],"broken":[]},{"action":"deleted","table":[null,"people"],"key":["id"],"old":["id","mail","country","seen"],"new":[],"store":["headrace","undo_people_538da7d72f"],"entry":4445128046827012100,"ties":[],"stamps":[],"broken":[]}],"folders":[],"whole":false}');
INSERT INTO headrace.journal VALUES (6, 1, 'Tidy', 'Links', 1799070457.895661, 4952670457.535538, '{"steps":[{"action":"deleted","table":[null,"links"],"key":["person"],"old":["person","note"],"new":[],"store":["headrace","undo_links_cdd8ee8528"],"entry":4023166215991066624,"ties":[],"stamps":[],"broken":[]}],"folders":[],"whole":false}');
INSERT INTO headrace.journal VALUES (7, 1, 'Tidy', 'Links', 1799070457.911583, 4952670457.535538, '{"steps":[{"action":"inserted","table":[null,"links"],"key":["person"],"old":[],"new":["person","note"],"store":["headrace","undo_links_e038fd52d0"],"entry":4023166215991066625,"ties":[],"stamps":[],"broken":[]}],"folders":[],"whole":false}');
INSERT INTO headrace.journal VALUES (8, 1, 'Tidy', 'Calls', 1799070457.985784, 4952670457.535538, '{"steps":[{"action":"inserted","table":[null,"days"],"key":["at"],"old":[],"new":["at","n"],"store":["headrace","undo_days_ec282a997a"],"entry":851189421192511493,"ties":[],"stamps":[],"broken":[]},{"action":"deleted","table":[null,"calls"],"key":["id"],"old":["id","at"],"new":[],"store":["headrace","undo_calls_0fdf8e4f8d"],"entry":851189421192511491,"ties":[],"stamps":[],"broken":[]},{"action":"updated","table":[null,"days"],"key":["at"],"old":["at","n"],"new":["n"],"store":["headrace","undo_days_7c8e9ba3b4"],"entry":851189421192511492,"ties":[],"stamps":[],"broken":[]}],"folders":[],"whole":true}');
INSERT INTO headrace.journal VALUES (9, 1, 'Tidy', 'Folders', 1799070458.009906, 4952670457.535538, '{"steps":[],"folders":["{documents}/ann","{documents}/bo"],"whole":false}');
INSERT INTO headrace.undo_calls_0fdf8e4f8d VALUES (1, '2020-01-01 08:00:00', 851189421192511491);
INSERT INTO headrace.undo_calls_0fdf8e4f8d VALUES (2, '2020-01-02 09:00:00', 851189421192511491);
INSERT INTO headrace.undo_days_7c8e9ba3b4 VALUES ('2020-01-01', 5, 6, 851189421192511492);
INSERT INTO headrace.undo_days_ec282a997a VALUES ('2020-01-02', 1, 851189421192511493);
INSERT INTO headrace.undo_items_27d0e97f77 VALUES (1, 1, 'Größe', 366994604588793856);
INSERT INTO headrace.undo_items_27d0e97f77 VALUES (4, 99, 'dangling', 366994604588793856);
INSERT INTO headrace.undo_links_cdd8ee8528 VALUES (7, 'stale', 4023166215991066624);
INSERT INTO headrace.undo_links_e038fd52d0 VALUES (3, '-', 4023166215991066625);
INSERT INTO headrace.undo_notes_5844ce30c7 VALUES (1, 2, NULL, 3526497089586462732);
INSERT INTO headrace.undo_old_orders_aec84a3204 VALUES (1, 1, 1.7500, 3526497089586462730);
INSERT INTO headrace.undo_old_orders_aec84a3204 VALUES (2, 3, NULL, 3526497089586462733);
INSERT INTO headrace.undo_orders_6f60688b14 VALUES (1, 1, 1.7500, 3526497089586462728);
INSERT INTO headrace.undo_orders_6f60688b14 VALUES (2, 3, NULL, 3526497089586462731);
INSERT INTO headrace.undo_orders_b067ebfe53 VALUES (3, 2, 1, 4445128046827012099);
INSERT INTO headrace.undo_people_538da7d72f VALUES (2, 'ann', 'AT', '2020-01-02 00:00:00', 4445128046827012100);
INSERT INTO headrace.undo_people_a2e894022c VALUES (1, NULL, 'DE', 2723436533049720832);
INSERT INTO public.days VALUES ('2020-01-01', 6);
INSERT INTO public.days VALUES ('2020-01-02', 1);
INSERT INTO public.items VALUES (2, 3, '');
INSERT INTO public.items VALUES (3, 4, NULL);
INSERT INTO public.links VALUES (1, 'kept');
INSERT INTO public.links VALUES (3, '-');
INSERT INTO public.notes VALUES (2, 4);
INSERT INTO public.notes VALUES (1, NULL);
INSERT INTO public.old_orders VALUES (1, 1, 1.7500);
INSERT INTO public.old_orders VALUES (2, 3, NULL);
INSERT INTO public.orders VALUES (4, 3, 4.2500);
INSERT INTO public.orders VALUES (3, 1, 3.5000);
INSERT INTO public.people VALUES (3, 'bo', 'CH', '2020-01-03 00:00:00');
INSERT INTO public.people VALUES (1, 'ann', 'DE', '2020-01-01 00:00:00');
SELECT pg_catalog.setval('headrace.journal_id_seq', 9, true);
ALTER TABLE ONLY headrace.journal
    ADD CONSTRAINT journal_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.calls
    ADD CONSTRAINT calls_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.days
    ADD CONSTRAINT days_pkey PRIMARY KEY (at);
ALTER TABLE ONLY public.items
    ADD CONSTRAINT items_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.links
    ADD CONSTRAINT links_pkey PRIMARY KEY (person);
ALTER TABLE ONLY public.notes
    ADD CONSTRAINT notes_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.orders
    ADD CONSTRAINT orders_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.people
    ADD CONSTRAINT people_pkey PRIMARY KEY (id);
CREATE INDEX ix_09d48d2fd905f2dd ON headrace.undo_days_ec282a997a USING btree (_entry);
CREATE INDEX ix_5abdbe6bc48d2937 ON headrace.undo_orders_6f60688b14 USING btree (_entry);
CREATE INDEX ix_5d358d76fe754d90 ON headrace.undo_people_a2e894022c USING btree (_entry);
CREATE INDEX ix_86915e4b60fc0631 ON headrace.undo_links_cdd8ee8528 USING btree (_entry);
CREATE INDEX ix_87163cb3c393c7d1 ON headrace.undo_people_538da7d72f USING btree (_entry);
CREATE INDEX ix_8853a3b2dcb1ce73 ON headrace.undo_days_7c8e9ba3b4 USING btree (_entry);
CREATE INDEX ix_9335c778698dbe42 ON headrace.undo_items_27d0e97f77 USING btree (_entry);
CREATE INDEX ix_a64f407a1e45fd27 ON headrace.undo_notes_5844ce30c7 USING btree (_entry);
CREATE INDEX ix_c5074517fed91a53 ON headrace.undo_old_orders_aec84a3204 USING btree (_entry);
CREATE INDEX ix_d5a2a10fefe884f0 ON headrace.undo_links_e038fd52d0 USING btree (_entry);
CREATE INDEX ix_ea39828e38a5487a ON headrace.undo_orders_b067ebfe53 USING btree (_entry);
CREATE INDEX ix_f9522cb374b187b1 ON headrace.undo_calls_0fdf8e4f8d USING btree (_entry);
CREATE INDEX ix_headrace_journal_expires ON headrace.journal USING btree (expires);
CREATE INDEX ix_headrace_journal_run ON headrace.journal USING btree (run);
CREATE INDEX ix_992ee084286f81ca ON public.old_orders USING btree (id);
ALTER TABLE ONLY public.notes
    ADD CONSTRAINT notes_order_id_fkey FOREIGN KEY (order_id) REFERENCES public.orders(id) ON DELETE SET NULL;
ALTER TABLE ONLY public.orders
    ADD CONSTRAINT orders_person_fkey FOREIGN KEY (person) REFERENCES public.people(id);
