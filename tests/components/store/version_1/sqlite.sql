BEGIN TRANSACTION;
CREATE TABLE headrace_days (
	job TEXT NOT NULL, 
	day DATE NOT NULL, 
	worked INTEGER NOT NULL, 
	idle INTEGER NOT NULL, 
	failed INTEGER NOT NULL, 
	PRIMARY KEY (job, day)
)
 WITHOUT ROWID

;
INSERT INTO "headrace_days" VALUES('Broken','2027-01-04',0,0,1);
INSERT INTO "headrace_days" VALUES('Repair','2027-01-04',1,0,0);
INSERT INTO "headrace_days" VALUES('Shop','2027-01-04',1,0,0);
CREATE TABLE headrace_jobs (
	job TEXT NOT NULL, 
	schedule TEXT, 
	next_at DATETIME, 
	paused BOOLEAN DEFAULT 0 NOT NULL, 
	last_run INTEGER, 
	last_success_at DATETIME, 
	failures INTEGER DEFAULT '0' NOT NULL, 
	failures_since_work INTEGER DEFAULT '0' NOT NULL, 
	PRIMARY KEY (job)
);
INSERT INTO "headrace_jobs" VALUES('Shop','Every 1h','2027-01-04 10:01:00.000000',0,2,'2027-01-04 08:01:00.000000',0,0);
INSERT INTO "headrace_jobs" VALUES('Repair',NULL,NULL,0,3,'2027-01-04 08:02:00.000000',0,0);
INSERT INTO "headrace_jobs" VALUES('Broken','At 06:00 every day (UTC)','2027-01-05 06:00:00.000000',1,5,NULL,1,1);
CREATE TABLE headrace_logs (
	run INTEGER NOT NULL, 
	number INTEGER NOT NULL, 
	at DATETIME NOT NULL, 
	level TEXT NOT NULL, 
	part TEXT, 
	message TEXT NOT NULL, 
	PRIMARY KEY (run, number)
)
 WITHOUT ROWID

;
INSERT INTO "headrace_logs" VALUES(1,1,'2027-01-04 08:00:00.000000','INFO',NULL,'Run started, requested by kim');
INSERT INTO "headrace_logs" VALUES(1,2,'2027-01-04 08:00:00.000000','INFO','members','members started');
INSERT INTO "headrace_logs" VALUES(1,3,'2027-01-04 08:00:00.000000','INFO','members','members complete in 0.00 s, 3 read, 2 inserted, 1 rejected');
INSERT INTO "headrace_logs" VALUES(1,4,'2027-01-04 08:00:00.000000','INFO',NULL,'Run complete in 0.03 s');
INSERT INTO "headrace_logs" VALUES(2,1,'2027-01-04 08:01:00.000000','INFO',NULL,'Run started, requested by kim');
INSERT INTO "headrace_logs" VALUES(2,2,'2027-01-04 08:01:00.000000','INFO','members','members started');
INSERT INTO "headrace_logs" VALUES(2,3,'2027-01-04 08:01:00.000000','INFO','members','members complete in 0.00 s, 3 read, 2 inserted, 1 rejected');
INSERT INTO "headrace_logs" VALUES(2,4,'2027-01-04 08:01:00.000000','INFO',NULL,'Run complete in 0.04 s');
INSERT INTO "headrace_logs" VALUES(3,1,'2027-01-04 08:02:00.000000','INFO',NULL,'Run started, requested by kim');
INSERT INTO "headrace_logs" VALUES(3,2,'2027-01-04 08:02:00.000000','INFO','fill','fill started');
INSERT INTO "headrace_logs" VALUES(3,3,'2027-01-04 08:02:00.000000','INFO','fill','fill complete in 0.00 s, 1 read, 1 updated');
INSERT INTO "headrace_logs" VALUES(3,4,'2027-01-04 08:02:00.000000','INFO',NULL,'Run complete in 0.05 s');
INSERT INTO "headrace_logs" VALUES(4,1,'2027-01-04 08:03:00.000000','INFO',NULL,'Run started, requested by kim');
INSERT INTO "headrace_logs" VALUES(4,2,'2027-01-04 08:03:00.000000','INFO','fill','fill started');
INSERT INTO "headrace_logs" VALUES(4,3,'2027-01-04 08:03:00.000000','INFO','fill','fill complete in 0.00 s, 1 read, 1 updated');
INSERT INTO "headrace_logs" VALUES(4,4,'2027-01-04 08:03:00.000000','INFO',NULL,'Run complete in 0.02 s');
INSERT INTO "headrace_logs" VALUES(5,1,'2027-01-04 08:03:00.000000','INFO',NULL,'Run started, requested by noor');
INSERT INTO "headrace_logs" VALUES(5,2,'2027-01-04 08:03:00.000000','ERROR','absent','absent failed: Database shop has no table or view absent. Choose from: members.');
INSERT INTO "headrace_logs" VALUES(5,3,'2027-01-04 08:03:00.000000','ERROR',NULL,'Run failed after 0.00 s: absent failed: Database shop has no table or view absent. Choose from: members.');
CREATE TABLE headrace_memory (
	job TEXT NOT NULL, 
	"key" TEXT NOT NULL, 
	value TEXT NOT NULL, 
	PRIMARY KEY (job, "key")
);
INSERT INTO "headrace_memory" VALUES('Shop','retry','{"date": "2027-01-04", "status": "ProcessOK"}');
CREATE TABLE headrace_processes (
	name TEXT NOT NULL, 
	role TEXT NOT NULL, 
	started_at DATETIME NOT NULL, 
	details JSON NOT NULL, 
	lease_until DOUBLE NOT NULL, 
	PRIMARY KEY (name)
);
CREATE TABLE headrace_runs (
	id INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT, 
	job TEXT NOT NULL, 
	lane TEXT NOT NULL, 
	requested_by TEXT NOT NULL, 
	status TEXT NOT NULL, 
	reason TEXT, 
	error TEXT, 
	percent_complete INTEGER NOT NULL, 
	created_at DATETIME NOT NULL, 
	started_at DATETIME, 
	finished_at DATETIME, 
	scheduled BOOLEAN NOT NULL, 
	tick DATETIME, 
	attempt INTEGER NOT NULL, 
	not_before DATETIME, 
	owner TEXT, 
	lease_until DOUBLE, 
	stop TEXT, 
	fingerprint TEXT, 
	options JSON NOT NULL, 
	parts JSON NOT NULL
);
INSERT INTO "headrace_runs" VALUES(1,'Shop','erp','kim','Complete',NULL,NULL,100,'2027-01-04 08:00:00.000000','2027-01-04 08:00:00.000000','2027-01-04 08:00:00.000000',0,NULL,1,NULL,'erp1:17655:963b6474:b670bb3a',1.79907021940400719639e+09,NULL,NULL,'{"dryRun":true}','[{"name":"members","status":"Complete","counts":{"read":3,"inserted":2,"rejected":1},"expected":3,"notes":["create the table"],"samples":[{"action":"insert","key":{"id":"1"},"after":{"id":"1","name":"Größe","visits":"3"}},{"action":"insert","key":{"id":"2"},"after":{"id":"2","name":null,"visits":"4"}},{"action":"reject","key":{"id":"3"},"after":{"id":"3","name":"Noor","visits":"many"},"reason":"column visits (INTEGER): ''many'' is not a valid integer"}],"startedAt":"2027-01-04T08:00:00.000Z","finishedAt":"2027-01-04T08:00:00.000Z"}]');
INSERT INTO "headrace_runs" VALUES(2,'Shop','erp','kim','Complete',NULL,NULL,100,'2027-01-04 08:01:00.000000','2027-01-04 08:01:00.000000','2027-01-04 08:01:00.000000',0,NULL,1,NULL,'erp1:17655:963b6474:b670bb3a',1.7990702194359924793e+09,NULL,NULL,'{}','[{"name":"members","status":"Complete","counts":{"read":3,"inserted":2,"rejected":1},"expected":3,"samples":[{"action":"reject","key":{"id":"3"},"after":{"id":"3","name":"Noor","visits":"many"},"reason":"column visits (INTEGER): ''many'' is not a valid integer"}],"startedAt":"2027-01-04T08:01:00.000Z","finishedAt":"2027-01-04T08:01:00.000Z"}]');
INSERT INTO "headrace_runs" VALUES(3,'Repair','Repair','kim','Complete',NULL,NULL,100,'2027-01-04 08:02:00.000000','2027-01-04 08:02:00.000000','2027-01-04 08:02:00.000000',0,NULL,1,NULL,'erp1:17655:963b6474:b670bb3a',1.79907021947900176046e+09,NULL,NULL,'{}','[{"name":"fill","status":"Complete","counts":{"read":1,"updated":1},"found":1,"journaled":true,"samples":[{"action":"update","key":{"id":"2"},"before":{"name":null},"after":{"name":"unknown"},"reason":"in members"}],"startedAt":"2027-01-04T08:02:00.000Z","finishedAt":"2027-01-04T08:02:00.000Z"}]');
INSERT INTO "headrace_runs" VALUES(4,'Repair','Repair','kim','Complete',NULL,NULL,100,'2027-01-04 08:03:00.000000','2027-01-04 08:03:00.000000','2027-01-04 08:03:00.000000',0,NULL,1,NULL,'erp1:17655:963b6474:b670bb3a',1.79907021953001737589e+09,NULL,NULL,'{"undo":{"run":3,"since":"2027-01-04T08:02:00.000Z"}}','[{"name":"fill","status":"Complete","counts":{"read":1,"updated":1},"found":1,"journaled":true,"samples":[{"action":"update","key":{"id":"2"},"before":{"name":"unknown"},"after":{"name":null}}],"startedAt":"2027-01-04T08:03:00.000Z","finishedAt":"2027-01-04T08:03:00.000Z"}]');
INSERT INTO "headrace_runs" VALUES(5,'Broken','erp','noor','Failed','error','absent failed: Database shop has no table or view absent. Choose from: members.',99,'2027-01-04 08:03:00.000000','2027-01-04 08:03:00.000000','2027-01-04 08:03:00.000000',0,NULL,1,NULL,'erp1:17655:963b6474:b670bb3a',1.79907021955801963808e+09,NULL,NULL,'{}','[{"name":"absent","status":"Failed","error":"Database shop has no table or view absent. Choose from: members."}]');
INSERT INTO "headrace_runs" VALUES(6,'Broken','erp','noor','New',NULL,NULL,0,'2027-01-04 08:03:00.000000',NULL,NULL,0,NULL,2,'2027-01-04 08:04:00.000000',NULL,NULL,NULL,NULL,'{}','[]');
INSERT INTO "headrace_runs" VALUES(7,'Shop','erp','Scheduled','New',NULL,NULL,0,'2027-01-04 09:03:00.000000',NULL,NULL,1,'2027-01-04 09:01:00.000000',1,NULL,NULL,NULL,NULL,NULL,'{}','[]');
INSERT INTO "headrace_runs" VALUES(8,'Repair','Repair','kim','Processing',NULL,NULL,0,'2027-01-04 09:03:00.000000','2027-01-04 09:03:00.000000',NULL,0,NULL,1,NULL,'elsewhere:4711:9f3a02c1:5be07d11',1.79907021956799745556e+09,NULL,NULL,'{}','[]');
CREATE TABLE headrace_version (
	version_num VARCHAR(32) NOT NULL, 
	PRIMARY KEY (version_num)
);
INSERT INTO "headrace_version" VALUES('1');
CREATE INDEX headrace_failed ON headrace_runs (id, job) WHERE status = 'Failed';
CREATE UNIQUE INDEX headrace_one_run_per_tick ON headrace_runs (job, tick) WHERE tick IS NOT NULL;
CREATE UNIQUE INDEX headrace_one_running_per_lane ON headrace_runs (lane) WHERE status = 'Processing';
CREATE INDEX headrace_waiting ON headrace_runs (lane, id) WHERE status = 'New';
CREATE INDEX headrace_by_job ON headrace_runs (job, id);
CREATE INDEX headrace_by_time ON headrace_runs (created_at);
CREATE UNIQUE INDEX headrace_one_scheduled_waiting ON headrace_runs (job) WHERE status = 'New' AND scheduled = 1;
DELETE FROM "sqlite_sequence";
INSERT INTO "sqlite_sequence" VALUES('headrace_runs',8);
COMMIT;
