CREATE TABLE _headrace_journal (
	id INTEGER NOT NULL, 
	run BIGINT NOT NULL, 
	job TEXT NOT NULL, 
	task TEXT NOT NULL, 
	written DOUBLE NOT NULL, 
	expires DOUBLE, 
	record TEXT NOT NULL, 
	PRIMARY KEY (id)
);
INSERT INTO "_headrace_journal" VALUES(1,1,'Tidy','Orders',1799070455.90355,4952670455.82423,'{"steps":[{"action":"inserted","table":[null,"old_orders"],"key":["id"],"old":[],"new":["id","person","total"],"store":[null,"_headrace_undo_old_orders_07bb01f072"],"entry":2756239380086521881,"ties":[{"child":[null,"old_orders"],"columns":["id"],"parent":[null,"orders"],"parent_columns":["id"],"on_delete":"NO ACTION"}],"stamps":[],"broken":[]},{"action":"deleted","table":[null,"items"],"key":["id"],"old":["id","order_id","label"],"new":[],"store":[null,"_headrace_undo_items_8a2b10ecd5"],"entry":2756239380086521878,"ties":[],"stamps":[],"broken":[]},{"action":"deleted","table":[null,"orders"],"key":["id"],"old":["id","person","total"],"new":[],"store":[null,"_headrace_undo_orders_ba977d77b3"],"entry":2756239380086521876,"ties":[],"stamps":[],"broken":[]}],"folders":[],"whole":false}');
INSERT INTO "_headrace_journal" VALUES(2,1,'Tidy','Orders',1.79907045591628909106e+09,4952670455.82423,'{"steps":[{"action":"inserted","table":[null,"old_orders"],"key":["id"],"old":[],"new":["id","person","total"],"store":[null,"_headrace_undo_old_orders_07bb01f072"],"entry":2756239380086521887,"ties":[{"child":[null,"old_orders"],"columns":["id"],"parent":[null,"orders"],"parent_columns":["id"],"on_delete":"NO ACTION"}],"stamps":[],"broken":[]},{"action":"updated","table":[null,"notes"],"key":["id"],"old":["id","order_id"],"new":["order_id"],"store":[null,"_headrace_undo_notes_70dece7383"],"entry":2756239380086521885,"ties":[],"stamps":[],"broken":[]},{"action":"deleted","table":[null,"orders"],"key":["id"],"old":["id","person","total"],"new":[],"store":[null,"_headrace_undo_orders_ba977d77b3"],"entry":2756239380086521882,"ties":[],"stamps":[],"broken":[]}],"folders":[],"whole":false}');
INSERT INTO "_headrace_journal" VALUES(3,1,'Tidy','Items',1.79907045592974305153e+09,4952670455.82423,'{"steps":[{"action":"deleted","table":[null,"items"],"key":["id"],"old":["id","order_id","label"],"new":[],"store":[null,"_headrace_undo_items_8a2b10ecd5"],"entry":1159942806261727232,"ties":[],"stamps":[],"broken":[[{"child":[null,"items"],"columns":["order_id"],"parent":[null,"orders"],"parent_columns":["id"],"on_delete":"CASCADE"},1159942806261727233]]}],"folders":[],"whole":false}');
INSERT INTO "_headrace_journal" VALUES(4,1,'Tidy','Countries',1.79907045594248104092e+09,4952670455.82423,'{"steps":[{"action":"updated","table":[null,"people"],"key":["id"],"old":["id","country"],"new":["country"],"store":[null,"_headrace_undo_people_abc2667f46"],"entry":4161157904704995328,"ties":[],"stamps":[],"broken":[]}],"folders":[],"whole":false}');
INSERT INTO "_headrace_journal" VALUES(5,1,'Tidy','People',1.7990704559819641113e+09,4952670455.82423,'{"steps":[{"action":"updated","table":[null,"orders"],"key":["id"],"old":["id","person"],"new":["person"],"store":[null,"_headrace_undo_orders_4999fb71c1"],"entry":465275668276445188,"ties":[{"child":[null,"orders"],"columns":["person"],"parent":[null,"people"],"parent_columns":["id"],"on_delete":"NO ACTION"}],"stamps":[],"broken":[]},{"action":"deleted","table":[null,"people"],"key":["id"],"old":["id","mail","country","seen"],"new":[],"store":[null,"_headrace_undo_people_3e9b1b46bf"],"entry":465275668276445190,"ties":[],"stamps":[],"broken":[]}],"folders":[],"whole":false}');
INSERT INTO "_headrace_journal" VALUES(6,1,'Tidy','Links',1.79907045600911593436e+09,4952670455.82423,'{"steps":[{"action":"deleted","table":[null,"links"],"key":["person"],"old":["person","note"],"new":[],"store":[null,"_headrace_undo_links_c1b101a170"],"entry":1272845684227178496,"ties":[],"stamps":[],"broken":[]}],"folders":[],"whole":false}');
INSERT INTO "_headrace_journal" VALUES(7,1,'Tidy','Links',1.79907045601822304725e+09,4952670455.82423,'{"steps":[{"action":"inserted","table":[null,"links"],"key":["person"],"old":[],"new":["person","note"],"store":[null,"_headrace_undo_links_ea86b97a18"],"entry":1272845684227178497,"ties":[],"stamps":[],"broken":[]}],"folders":[],"whole":false}');
INSERT INTO "_headrace_journal" VALUES(8,1,'Tidy','Calls',1.79907045605288410184e+09,4952670455.82423,'{"steps":[{"action":"inserted","table":[null,"days"],"key":["at"],"old":[],"new":["at","n"],"store":[null,"_headrace_undo_days_9655b0655c"],"entry":1999866895800467461,"ties":[],"stamps":[],"broken":[]},{"action":"deleted","table":[null,"calls"],"key":["id"],"old":["id","at"],"new":[],"store":[null,"_headrace_undo_calls_384096b6d1"],"entry":1999866895800467459,"ties":[],"stamps":[],"broken":[]},{"action":"updated","table":[null,"days"],"key":["at"],"old":["at","n"],"new":["n"],"store":[null,"_headrace_undo_days_0a11aa3fd6"],"entry":1999866895800467460,"ties":[],"stamps":[],"broken":[]}],"folders":[],"whole":true}');
INSERT INTO "_headrace_journal" VALUES(9,1,'Tidy','Folders',1.79907045606005096434e+09,4952670455.82423,'{"steps":[],"folders":["{documents}/ann","{documents}/bo"],"whole":false}');
CREATE TABLE _headrace_undo_calls_384096b6d1(
  _old0_id INT,
  _old1_at NUM,
  _entry INT
);
INSERT INTO "_headrace_undo_calls_384096b6d1" VALUES(1,'2020-01-01 08:00:00',1999866895800467459);
INSERT INTO "_headrace_undo_calls_384096b6d1" VALUES(2,'2020-01-02 09:00:00',1999866895800467459);
CREATE TABLE _headrace_undo_days_0a11aa3fd6(
  _old0_at NUM,
  _old1_n INT,
  _new0_n INT,
  _entry INT
);
INSERT INTO "_headrace_undo_days_0a11aa3fd6" VALUES('2020-01-01',5,6,1999866895800467460);
CREATE TABLE _headrace_undo_days_9655b0655c(
  _new0_at NUM,
  _new1_n INT,
  _entry INT
);
INSERT INTO "_headrace_undo_days_9655b0655c" VALUES('2020-01-02',1,1999866895800467461);
CREATE TABLE _headrace_undo_items_8a2b10ecd5(
  _old0_id INT,
  _old1_order_id INT,
  _old2_label TEXT,
  _entry INT
);
INSERT INTO "_headrace_undo_items_8a2b10ecd5" VALUES(1,1,'Größe',2756239380086521878);
INSERT INTO "_headrace_undo_items_8a2b10ecd5" VALUES(4,99,'dangling',1159942806261727232);
INSERT INTO "_headrace_undo_items_8a2b10ecd5" VALUES(4,99,'dangling',1159942806261727233);
CREATE TABLE _headrace_undo_links_c1b101a170(
  _old0_person INT,
  _old1_note TEXT,
  _entry INT
);
INSERT INTO "_headrace_undo_links_c1b101a170" VALUES(7,'stale',1272845684227178496);
CREATE TABLE _headrace_undo_links_ea86b97a18(
  _new0_person INT,
  _new1_note TEXT,
  _entry INT
);
INSERT INTO "_headrace_undo_links_ea86b97a18" VALUES(3,'-',1272845684227178497);
CREATE TABLE _headrace_undo_notes_70dece7383(
  _old0_id INT,
  _old1_order_id INT,
  _new0_order_id INT,
  _entry INT
);
INSERT INTO "_headrace_undo_notes_70dece7383" VALUES(1,2,NULL,2756239380086521885);
CREATE TABLE _headrace_undo_old_orders_07bb01f072(
  _new0_id INT,
  _new1_person INT,
  _new2_total NUM,
  _entry INT
);
INSERT INTO "_headrace_undo_old_orders_07bb01f072" VALUES(1,1,1.75,2756239380086521881);
INSERT INTO "_headrace_undo_old_orders_07bb01f072" VALUES(2,3,NULL,2756239380086521887);
CREATE TABLE _headrace_undo_orders_4999fb71c1(
  _old0_id INT,
  _old1_person INT,
  _new0_person INT,
  _entry INT
);
INSERT INTO "_headrace_undo_orders_4999fb71c1" VALUES(3,2,1,465275668276445188);
CREATE TABLE _headrace_undo_orders_ba977d77b3(
  _old0_id INT,
  _old1_person INT,
  _old2_total NUM,
  _entry INT
);
INSERT INTO "_headrace_undo_orders_ba977d77b3" VALUES(1,1,1.75,2756239380086521876);
INSERT INTO "_headrace_undo_orders_ba977d77b3" VALUES(2,3,NULL,2756239380086521882);
CREATE TABLE _headrace_undo_people_3e9b1b46bf(
  _old0_id INT,
  _old1_mail TEXT,
  _old2_country TEXT,
  _old3_seen NUM,
  _entry INT
);
INSERT INTO "_headrace_undo_people_3e9b1b46bf" VALUES(2,'ann','AT','2020-01-02 00:00:00',465275668276445190);
CREATE TABLE _headrace_undo_people_abc2667f46(
  _old0_id INT,
  _old1_country TEXT,
  _new0_country TEXT,
  _entry INT
);
INSERT INTO "_headrace_undo_people_abc2667f46" VALUES(1,NULL,'DE',4161157904704995328);
CREATE TABLE calls (id INT PRIMARY KEY, at DATETIME);
CREATE TABLE days (at DATE PRIMARY KEY, n INT);
INSERT INTO "days" VALUES('2020-01-01',6);
INSERT INTO "days" VALUES('2020-01-02',1);
CREATE TABLE items (id INT PRIMARY KEY, order_id INT, label VARCHAR(20), FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE CASCADE);
INSERT INTO "items" VALUES(2,3,'');
INSERT INTO "items" VALUES(3,4,NULL);
CREATE TABLE links (person INT PRIMARY KEY, note VARCHAR(9) DEFAULT '-');
INSERT INTO "links" VALUES(1,'kept');
INSERT INTO "links" VALUES(3,'-');
CREATE TABLE notes (id INT PRIMARY KEY, order_id INT, FOREIGN KEY (order_id) REFERENCES orders (id) ON DELETE SET NULL);
INSERT INTO "notes" VALUES(1,NULL);
INSERT INTO "notes" VALUES(2,4);
CREATE TABLE old_orders(id INT,person INT,total NUM);
INSERT INTO "old_orders" VALUES(1,1,1.75);
INSERT INTO "old_orders" VALUES(2,3,NULL);
CREATE TABLE orders (id INT PRIMARY KEY, person INT, total DECIMAL(12,4), FOREIGN KEY (person) REFERENCES people (id));
INSERT INTO "orders" VALUES(3,1,3.5);
INSERT INTO "orders" VALUES(4,3,4.25);
CREATE TABLE people (id INT PRIMARY KEY, mail VARCHAR(20), country VARCHAR(2), seen DATETIME NULL);
INSERT INTO "people" VALUES(1,'ann','DE','2020-01-01 00:00:00');
INSERT INTO "people" VALUES(3,'bo','CH','2020-01-03 00:00:00');
CREATE INDEX ix__headrace_journal_run ON _headrace_journal (run);
CREATE INDEX ix__headrace_journal_expires ON _headrace_journal (expires);
CREATE INDEX ix_67269af13a6897a2 ON "_headrace_undo_orders_ba977d77b3" ("_entry");
CREATE INDEX ix_d54c10fa739883c9 ON "_headrace_undo_items_8a2b10ecd5" ("_entry");
CREATE INDEX ix_72cbd8f0b7b11af1 ON "_headrace_undo_notes_70dece7383" ("_entry");
CREATE INDEX ix_992ee084286f81ca ON "old_orders" ("id");
CREATE INDEX ix_bc556cdb9edb2bc2 ON "_headrace_undo_old_orders_07bb01f072" ("_entry");
CREATE INDEX ix_c16a1a29be32780a ON "_headrace_undo_people_abc2667f46" ("_entry");
CREATE INDEX ix_640c455140d6961f ON "_headrace_undo_orders_4999fb71c1" ("_entry");
CREATE INDEX ix_59f71efedf06b64b ON "_headrace_undo_people_3e9b1b46bf" ("_entry");
CREATE INDEX ix_431198c45ddd87d8 ON "_headrace_undo_links_c1b101a170" ("_entry");
CREATE INDEX ix_7b8c4f72c004765a ON "_headrace_undo_links_ea86b97a18" ("_entry");
CREATE INDEX ix_904cda2adfe4895e ON "_headrace_undo_calls_384096b6d1" ("_entry");
CREATE INDEX ix_ac5b4f1e4e0405c2 ON "_headrace_undo_days_0a11aa3fd6" ("_entry");
CREATE INDEX ix_96c2a17e960d8361 ON "_headrace_undo_days_9655b0655c" ("_entry");
