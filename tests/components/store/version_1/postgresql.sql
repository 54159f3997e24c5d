CREATE TABLE public.headrace_days (
    job text NOT NULL,
    day date NOT NULL,
    worked integer NOT NULL,
    idle integer NOT NULL,
    failed integer NOT NULL
);
CREATE TABLE public.headrace_jobs (
    job text NOT NULL COLLATE pg_catalog."C",
    schedule text,
    next_at timestamp with time zone,
    paused boolean DEFAULT false NOT NULL,
    last_run bigint,
    last_success_at timestamp with time zone,
    failures integer DEFAULT 0 NOT NULL,
    failures_since_work integer DEFAULT 0 NOT NULL
);
CREATE TABLE public.headrace_logs (
    run bigint NOT NULL,
    number integer NOT NULL,
    at timestamp with time zone NOT NULL,
    level text NOT NULL,
    part text,
    message text NOT NULL
);
CREATE TABLE public.headrace_memory (
    job text NOT NULL,
    key text NOT NULL,
    value text NOT NULL
);
CREATE TABLE public.headrace_processes (
    name text NOT NULL,
    role text NOT NULL,
    started_at timestamp with time zone NOT NULL,
    details json NOT NULL,
    lease_until double precision NOT NULL
);
CREATE TABLE public.headrace_runs (
    id bigint NOT NULL,
    job text NOT NULL,
    lane text NOT NULL,
    requested_by text NOT NULL,
    status text NOT NULL,
    reason text,
    error text,
    percent_complete integer NOT NULL,
    created_at timestamp with time zone NOT NULL,
    started_at timestamp with time zone,
    finished_at timestamp with time zone,
    scheduled boolean NOT NULL,
    tick timestamp with time zone,
    attempt integer NOT NULL,
    not_before timestamp with time zone,
    owner text,
    lease_until double precision,
    stop text,
    fingerprint text,
    options json NOT NULL,
    parts json NOT NULL
);
CREATE SEQUENCE public.headrace_runs_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;
ALTER SEQUENCE public.headrace_runs_id_seq OWNED BY public.headrace_runs.id;
CREATE TABLE public.headrace_version (
    version_num character varying(32) NOT NULL
);
ALTER TABLE ONLY public.headrace_runs ALTER COLUMN id SET DEFAULT nextval('public.headrace_runs_id_seq'::regclass);
INSERT INTO public.headrace_days VALUES ('Shop', '2027-01-04', 1, 0, 0);
INSERT INTO public.headrace_days VALUES ('Repair', '2027-01-04', 1, 0, 0);
INSERT INTO public.headrace_days VALUES ('Broken', '2027-01-04', 0, 0, 1);
INSERT INTO public.headrace_jobs VALUES ('Repair', NULL, NULL, false, 3, '2027-01-04 04:32:00-03:30', 0, 0);
INSERT INTO public.headrace_jobs VALUES ('Broken', 'At 06:00 every day (UTC)', '2027-01-05 02:30:00-03:30', true, 5, NULL, 1, 1);
INSERT INTO public.headrace_jobs VALUES ('Shop', 'Every 1h', '2027-01-04 06:31:00-03:30', false, 2, '2027-01-04 04:31:00-03:30', 0, 0);
INSERT INTO public.headrace_logs VALUES (1, 1, '2027-01-04 04:30:00-03:30', 'INFO', NULL, 'Run started, requested by kim');
INSERT INTO public.headrace_logs VALUES (1, 2, '2027-01-04 04:30:00-03:30', 'INFO', 'members', 'members started');
INSERT INTO public.headrace_logs VALUES (1, 3, '2027-01-04 04:30:00-03:30', 'INFO', 'members', 'members complete in 0.00 s, 3 read, 2 inserted, 1 rejected');
INSERT INTO public.headrace_logs VALUES (1, 4, '2027-01-04 04:30:00-03:30', 'INFO', NULL, 'Run complete in 0.02 s');
INSERT INTO public.headrace_logs VALUES (2, 1, '2027-01-04 04:31:00-03:30', 'INFO', NULL, 'Run started, requested by kim');
INSERT INTO public.headrace_logs VALUES (2, 2, '2027-01-04 04:31:00-03:30', 'INFO', 'members', 'members started');
INSERT INTO public.headrace_logs VALUES (2, 3, '2027-01-04 04:31:00-03:30', 'INFO', 'members', 'members complete in 0.00 s, 3 read, 2 inserted, 1 rejected');
INSERT INTO public.headrace_logs VALUES (2, 4, '2027-01-04 04:31:00-03:30', 'INFO', NULL, 'Run complete in 0.03 s');
INSERT INTO public.headrace_logs VALUES (3, 1, '2027-01-04 04:32:00-03:30', 'INFO', NULL, 'Run started, requested by kim');
INSERT INTO public.headrace_logs VALUES (3, 2, '2027-01-04 04:32:00-03:30', 'INFO', 'fill', 'fill started');
INSERT INTO public.headrace_logs VALUES (3, 3, '2027-01-04 04:32:00-03:30', 'INFO', 'fill', 'fill complete in 0.00 s, 1 read, 1 updated');
INSERT INTO public.headrace_logs VALUES (3, 4, '2027-01-04 04:32:00-03:30', 'INFO', NULL, 'Run complete in 0.03 s');
INSERT INTO public.headrace_logs VALUES (4, 1, '2027-01-04 04:33:00-03:30', 'INFO', NULL, 'Run started, requested by kim');
INSERT INTO public.headrace_logs VALUES (4, 2, '2027-01-04 04:33:00-03:30', 'INFO', 'fill', 'fill started');
INSERT INTO public.headrace_logs VALUES (4, 3, '2027-01-04 04:33:00-03:30', 'INFO', 'fill', 'fill complete in 0.00 s, 1 read, 1 updated');
INSERT INTO public.headrace_logs VALUES (4, 4, '2027-01-04 04:33:00-03:30', 'INFO', NULL, 'Run complete in 0.02 s');
INSERT INTO public.headrace_logs VALUES (5, 1, '2027-01-04 04:33:00-03:30', 'INFO', NULL, 'Run started, requested by noor');
INSERT INTO public.headrace_logs VALUES (5, 2, '2027-01-04 04:33:00-03:30', 'ERROR', 'absent', 'absent failed: Database shop has no table or view absent. Choose from: members.');
INSERT INTO public.headrace_logs VALUES (5, 3, '2027-01-04 04:33:00-03:30', 'ERROR', NULL, 'Run failed after 0.00 s: absent failed: Database shop has no table or view absent. Choose from: members.');
INSERT INTO public.headrace_memory VALUES ('Shop', 'retry', '{"date": "2027-01-04", "status": "ProcessOK"}');
INSERT INTO public.headrace_runs VALUES (1, 'Shop', 'erp', 'kim', 'Complete', NULL, NULL, 100, '2027-01-04 04:30:00-03:30', '2027-01-04 04:30:00-03:30', '2027-01-04 04:30:00-03:30', false, NULL, 1, NULL, 'erp1:17655:963b6474:71d105c7', 1799070220.533336, NULL, NULL, '{"dryRun":true}', '[{"name":"members","status":"Complete","counts":{"read":3,"inserted":2,"rejected":1},"expected":3,"notes":["create the table"],"samples":[{"action":"insert","key":{"id":"1"},"after":{"id":"1","name":"Größe","visits":"3"}},{"action":"insert","key":{"id":"2"},"after":{"id":"2","name":null,"visits":"4"}},{"action":"reject","key":{"id":"3"},"after":{"id":"3","name":"Noor","visits":"many"},"reason":"column visits (INTEGER): ''many'' is not a valid integer"}],"startedAt":"2027-01-04T08:00:00.000Z","finishedAt":"2027-01-04T08:00:00.000Z"}]');
INSERT INTO public.headrace_runs VALUES (2, 'Shop', 'erp', 'kim', 'Complete', NULL, NULL, 100, '2027-01-04 04:31:00-03:30', '2027-01-04 04:31:00-03:30', '2027-01-04 04:31:00-03:30', false, NULL, 1, NULL, 'erp1:17655:963b6474:71d105c7', 1799070220.563369, NULL, NULL, '{}', '[{"name":"members","status":"Complete","counts":{"read":3,"inserted":2,"rejected":1},"expected":3,"samples":[{"action":"reject","key":{"id":"3"},"after":{"id":"3","name":"Noor","visits":"many"},"reason":"column visits (INTEGER): ''many'' is not a valid integer"}],"startedAt":"2027-01-04T08:01:00.000Z","finishedAt":"2027-01-04T08:01:00.000Z"}]');
INSERT INTO public.headrace_runs VALUES (3, 'Repair', 'Repair', 'kim', 'Complete', NULL, NULL, 100, '2027-01-04 04:32:00-03:30', '2027-01-04 04:32:00-03:30', '2027-01-04 04:32:00-03:30', false, NULL, 1, NULL, 'erp1:17655:963b6474:71d105c7', 1799070220.604395, NULL, NULL, '{}', '[{"name":"fill","status":"Complete","counts":{"read":1,"updated":1},"found":1,"journaled":true,"samples":[{"action":"update","key":{"id":"2"},"before":{"name":null},"after":{"name":"unknown"},"reason":"in members"}],"startedAt":"2027-01-04T08:02:00.000Z","finishedAt":"2027-01-04T08:02:00.000Z"}]');
INSERT INTO public.headrace_runs VALUES (4, 'Repair', 'Repair', 'kim', 'Complete', NULL, NULL, 100, '2027-01-04 04:33:00-03:30', '2027-01-04 04:33:00-03:30', '2027-01-04 04:33:00-03:30', false, NULL, 1, NULL, 'erp1:17655:963b6474:71d105c7', 1799070220.641705, NULL, NULL, '{"undo":{"run":3,"since":"2027-01-04T08:02:00.000Z"}}', '[{"name":"fill","status":"Complete","counts":{"read":1,"updated":1},"found":1,"journaled":true,"samples":[{"action":"update","key":{"id":"2"},"before":{"name":"unknown"},"after":{"name":null}}],"startedAt":"2027-01-04T08:03:00.000Z","finishedAt":"2027-01-04T08:03:00.000Z"}]');
INSERT INTO public.headrace_runs VALUES (5, 'Broken', 'erp', 'noor', 'Failed', 'error', 'absent failed: Database shop has no table or view absent. Choose from: members.', 99, '2027-01-04 04:33:00-03:30', '2027-01-04 04:33:00-03:30', '2027-01-04 04:33:00-03:30', false, NULL, 1, NULL, 'erp1:17655:963b6474:71d105c7', 1799070220.672398, NULL, NULL, '{}', '[{"name":"absent","status":"Failed","error":"Database shop has no table or view absent. Choose from: members."}]');
INSERT INTO public.headrace_runs VALUES (6, 'Broken', 'erp', 'noor', 'New', NULL, NULL, 0, '2027-01-04 04:33:00-03:30', NULL, NULL, false, NULL, 2, '2027-01-04 04:34:00-03:30', NULL, NULL, NULL, NULL, '{}', '[]');
INSERT INTO public.headrace_runs VALUES (7, 'Shop', 'erp', 'Scheduled', 'New', NULL, NULL, 0, '2027-01-04 05:33:00-03:30', NULL, NULL, true, '2027-01-04 05:31:00-03:30', 1, NULL, NULL, NULL, NULL, NULL, '{}', '[]');
INSERT INTO public.headrace_runs VALUES (8, 'Repair', 'Repair', 'kim', 'Processing', NULL, NULL, 0, '2027-01-04 05:33:00-03:30', '2027-01-04 05:33:00-03:30', NULL, false, NULL, 1, NULL, 'elsewhere:4711:9f3a02c1:5be07d11', 1799070220.687354, NULL, NULL, '{}', '[]');
INSERT INTO public.headrace_version VALUES ('1');
SELECT pg_catalog.setval('public.headrace_runs_id_seq', 8, true);
ALTER TABLE ONLY public.headrace_days
    ADD CONSTRAINT headrace_days_pkey PRIMARY KEY (job, day);
ALTER TABLE ONLY public.headrace_jobs
    ADD CONSTRAINT headrace_jobs_pkey PRIMARY KEY (job);
ALTER TABLE ONLY public.headrace_logs
    ADD CONSTRAINT headrace_logs_pkey PRIMARY KEY (run, number);
ALTER TABLE ONLY public.headrace_memory
    ADD CONSTRAINT headrace_memory_pkey PRIMARY KEY (job, key);
ALTER TABLE ONLY public.headrace_processes
    ADD CONSTRAINT headrace_processes_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.headrace_runs
    ADD CONSTRAINT headrace_runs_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.headrace_version
    ADD CONSTRAINT headrace_version_pkey PRIMARY KEY (version_num);
CREATE INDEX headrace_by_job ON public.headrace_runs USING btree (job, id);
CREATE INDEX headrace_by_time ON public.headrace_runs USING btree (created_at);
CREATE INDEX headrace_failed ON public.headrace_runs USING btree (id, job) WHERE (status = 'Failed'::text);
CREATE UNIQUE INDEX headrace_one_run_per_tick ON public.headrace_runs USING btree (job, tick) WHERE (tick IS NOT NULL);
CREATE UNIQUE INDEX headrace_one_running_per_lane ON public.headrace_runs USING btree (lane) WHERE (status = 'Processing'::text);
CREATE UNIQUE INDEX headrace_one_scheduled_waiting ON public.headrace_runs USING btree (job) WHERE ((status = 'New'::text) AND scheduled);
CREATE INDEX headrace_waiting ON public.headrace_runs USING btree (lane, id) WHERE (status = 'New'::text);
