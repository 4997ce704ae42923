--
-- PostgreSQL database dump
--


-- Dumped from database version 15.18 (Debian 15.18-0+deb12u1)
-- Dumped by pg_dump version 15.18 (Debian 15.18-0+deb12u1)

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: activity; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.activity (
    namespace text NOT NULL COLLATE pg_catalog."C",
    at bigint NOT NULL,
    succeeded bigint NOT NULL,
    troubled bigint NOT NULL,
    other bigint NOT NULL,
    starts bigint NOT NULL,
    total_lateness bigint NOT NULL,
    worst_lateness bigint NOT NULL
);


--
-- Name: alert_passes; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.alert_passes (
    namespace text NOT NULL COLLATE pg_catalog."C",
    number bigint NOT NULL
);


--
-- Name: alerts; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.alerts (
    namespace text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    event text NOT NULL COLLATE pg_catalog."C",
    subject text NOT NULL COLLATE pg_catalog."C",
    first_at bigint NOT NULL,
    resolved_at bigint,
    is_live bigint NOT NULL,
    incident text NOT NULL COLLATE pg_catalog."C"
);


--
-- Name: attempts; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.attempts (
    namespace text NOT NULL COLLATE pg_catalog."C",
    uid text NOT NULL COLLATE pg_catalog."C",
    run text NOT NULL COLLATE pg_catalog."C",
    shard bigint NOT NULL,
    fence bigint NOT NULL,
    slot bigint NOT NULL,
    job text NOT NULL COLLATE pg_catalog."C",
    seq bigint NOT NULL,
    number bigint NOT NULL,
    stage text COLLATE pg_catalog."C",
    executor text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL COLLATE pg_catalog."C",
    hook_only bigint NOT NULL,
    exit_code bigint,
    message text COLLATE pg_catalog."C",
    started_at bigint NOT NULL,
    ended_at bigint,
    log_bytes bigint
);


--
-- Name: audit; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.audit (
    id text NOT NULL COLLATE pg_catalog."C",
    at bigint NOT NULL,
    namespace text COLLATE pg_catalog."C",
    actor text NOT NULL COLLATE pg_catalog."C",
    address text COLLATE pg_catalog."C",
    action text NOT NULL COLLATE pg_catalog."C",
    target text COLLATE pg_catalog."C",
    result text NOT NULL COLLATE pg_catalog."C",
    detail text NOT NULL COLLATE pg_catalog."C"
);


--
-- Name: channels; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.channels (
    namespace text NOT NULL COLLATE pg_catalog."C",
    name text NOT NULL COLLATE pg_catalog."C",
    spec text NOT NULL COLLATE pg_catalog."C"
);


--
-- Name: deliveries; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.deliveries (
    id text NOT NULL COLLATE pg_catalog."C",
    namespace text NOT NULL COLLATE pg_catalog."C",
    channel text NOT NULL COLLATE pg_catalog."C",
    notice text NOT NULL COLLATE pg_catalog."C",
    at bigint NOT NULL,
    tries bigint NOT NULL,
    next_at bigint,
    sent_at bigint,
    error text COLLATE pg_catalog."C"
);


--
-- Name: forgotten; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.forgotten (
    namespace text NOT NULL COLLATE pg_catalog."C",
    job text NOT NULL COLLATE pg_catalog."C",
    first_at bigint NOT NULL,
    last_at bigint NOT NULL
);


--
-- Name: gaps; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.gaps (
    namespace text NOT NULL COLLATE pg_catalog."C",
    uid text NOT NULL COLLATE pg_catalog."C",
    executor text NOT NULL COLLATE pg_catalog."C",
    first_at bigint NOT NULL,
    last_at bigint,
    loss text COLLATE pg_catalog."C"
);


--
-- Name: identity; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.identity (
    one bigint NOT NULL,
    uid text NOT NULL COLLATE pg_catalog."C",
    at bigint NOT NULL
);


--
-- Name: incarnations; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.incarnations (
    namespace text NOT NULL COLLATE pg_catalog."C",
    uid text NOT NULL COLLATE pg_catalog."C",
    executor text NOT NULL COLLATE pg_catalog."C",
    at bigint NOT NULL,
    session_timeout bigint NOT NULL,
    state text NOT NULL COLLATE pg_catalog."C"
);


--
-- Name: logs; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.logs (
    namespace text NOT NULL COLLATE pg_catalog."C",
    uid text NOT NULL COLLATE pg_catalog."C",
    slot bigint NOT NULL,
    fence bigint NOT NULL,
    start bigint NOT NULL,
    at bigint NOT NULL,
    bytes bytea NOT NULL
);


--
-- Name: migrations; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.migrations (
    version bigint NOT NULL
);


--
-- Name: revisions; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.revisions (
    namespace text NOT NULL COLLATE pg_catalog."C",
    uid text NOT NULL COLLATE pg_catalog."C",
    revision bigint NOT NULL,
    at bigint NOT NULL,
    spec text NOT NULL COLLATE pg_catalog."C",
    job text NOT NULL COLLATE pg_catalog."C"
);


--
-- Name: runs; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.runs (
    namespace text NOT NULL COLLATE pg_catalog."C",
    uid text NOT NULL COLLATE pg_catalog."C",
    run text NOT NULL COLLATE pg_catalog."C",
    job text NOT NULL COLLATE pg_catalog."C",
    begun_at bigint NOT NULL,
    revision bigint NOT NULL,
    shards bigint NOT NULL,
    participants bigint,
    param text COLLATE pg_catalog."C"
);


--
-- Name: sessions; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.sessions (
    hash text NOT NULL COLLATE pg_catalog."C",
    token_hash text NOT NULL COLLATE pg_catalog."C",
    expires_at bigint NOT NULL
);


--
-- Name: shards; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.shards (
    namespace text NOT NULL COLLATE pg_catalog."C",
    uid text NOT NULL COLLATE pg_catalog."C",
    run text NOT NULL COLLATE pg_catalog."C",
    shard bigint NOT NULL,
    ord bigint NOT NULL,
    seq bigint NOT NULL,
    at bigint NOT NULL,
    state text NOT NULL COLLATE pg_catalog."C",
    cause text COLLATE pg_catalog."C",
    stage text COLLATE pg_catalog."C",
    checkpoint text COLLATE pg_catalog."C"
);


--
-- Name: signals; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.signals (
    namespace text NOT NULL COLLATE pg_catalog."C",
    id text NOT NULL COLLATE pg_catalog."C",
    event text NOT NULL COLLATE pg_catalog."C",
    subject text NOT NULL COLLATE pg_catalog."C",
    times bigint NOT NULL,
    run text COLLATE pg_catalog."C",
    detail text NOT NULL COLLATE pg_catalog."C",
    log text COLLATE pg_catalog."C",
    at bigint NOT NULL,
    counted_at bigint
);


--
-- Name: stretches; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.stretches (
    namespace text NOT NULL COLLATE pg_catalog."C",
    uid text NOT NULL COLLATE pg_catalog."C",
    series bigint NOT NULL,
    last_at bigint NOT NULL,
    shard bigint NOT NULL,
    first_at bigint NOT NULL,
    run text NOT NULL COLLATE pg_catalog."C",
    fires bigint NOT NULL,
    at bigint NOT NULL,
    state text NOT NULL COLLATE pg_catalog."C",
    cause text COLLATE pg_catalog."C"
);


--
-- Name: switches; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.switches (
    namespace text NOT NULL COLLATE pg_catalog."C",
    uid text NOT NULL COLLATE pg_catalog."C",
    at bigint NOT NULL,
    state text NOT NULL COLLATE pg_catalog."C"
);


--
-- Name: tokens; Type: TABLE; Schema: public; Owner: -
--

CREATE TABLE public.tokens (
    name text NOT NULL COLLATE pg_catalog."C",
    hash text NOT NULL COLLATE pg_catalog."C",
    role text NOT NULL COLLATE pg_catalog."C",
    namespace text COLLATE pg_catalog."C",
    created_by text NOT NULL COLLATE pg_catalog."C",
    created_at bigint NOT NULL,
    expires_at bigint
);


--
-- Data for Name: activity; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.activity (namespace, at, succeeded, troubled, other, starts, total_lateness, worst_lateness) FROM stdin;
billing	1798792560000	8	1	1	2	2	1
\.


--
-- Data for Name: alert_passes; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.alert_passes (namespace, number) FROM stdin;
billing	3
\.


--
-- Data for Name: alerts; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.alerts (namespace, id, event, subject, first_at, resolved_at, is_live, incident) FROM stdin;
billing	b4faaba370a04a40b782b89367ce0b5d	unplaced	unplaced	1798792591971	\N	1	{"id":"b4faaba370a04a40b782b89367ce0b5d","event":"unplaced","subject":"unplaced","times":1,"run":null,"detail":"1 executor: 1 lacks disk=ssd|nvme","log":null,"first_at":1798792591971,"last_at":1798792591971,"resolved_at":null,"changed_at":1798792591971,"due_at":null,"flaps":false,"told":null}
billing	6edd6a1f2a7f4de7b32b8d88376c11f7	failed	failed	1798792592498	\N	1	{"id":"6edd6a1f2a7f4de7b32b8d88376c11f7","event":"failed","subject":"failed","times":1,"run":"20270101T083632Z-m1","detail":"shard 1 on worker: exit status 3","log":"63adbde3f2394f14aa4db7a40866a7c1.1.1","first_at":1798792592498,"last_at":1798792592498,"resolved_at":null,"changed_at":1798792592990,"due_at":null,"flaps":false,"told":{"at":1798792595009,"times":1,"run":"20270101T083632Z-m1","is_over":false}}
\.


--
-- Data for Name: attempts; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.attempts (namespace, uid, run, shard, fence, slot, job, seq, number, stage, executor, state, hook_only, exit_code, message, started_at, ended_at, log_bytes) FROM stdin;
billing	eb7ce682b01e4df69980a8fbecc1d7fb	20270101T083632Z	0	1	0	tick	2	1	\N	worker	succeeded	0	0	\N	1798792592001	1798792592032	37
billing	e9868b8728324a89b8eb4949fd149f4a	20270101T083632Z-m1	0	1	0	revised	2	1	\N	worker	succeeded	0	0	\N	1798792592029	1798792592054	67
billing	b596978d908f4d839e09cb52e86f4fec	20270101T083632Z-m1	0	1	0	每台	2	1	\N	worker	succeeded	0	0	\N	1798792592142	1798792592157	40
billing	3aeca9329ed3485f93a7c72ecf040085	20270101T083632Z-m1	0	1	0	orders	2	1	\N	worker	succeeded	0	0	\N	1798792592218	1798792592232	40
billing	3aeca9329ed3485f93a7c72ecf040085	20270101T083632Z-m1	1	1	1	orders	2	1	\N	worker	succeeded	0	0	\N	1798792592218	1798792592239	40
billing	1014776ccf104a01ab6f109f07707a7d	20270101T083632Z-u1	0	1	0	notice	2	1	\N	worker	succeeded	0	0	\N	1798792592254	1798792592293	40
billing	4af2e90398b6473198dd2fc568bbdcb6	20270101T083632Z-m1	0	1	0	stopped	3	1	\N	worker	stopped	0	\N	force-stopped	1798792592342	1798792592430	231
billing	63adbde3f2394f14aa4db7a40866a7c1	20270101T083632Z-m1	0	1	0	failed	2	1	\N	worker	succeeded	0	0	\N	1798792592474	1798792592491	40
billing	63adbde3f2394f14aa4db7a40866a7c1	20270101T083632Z-m1	1	1	1	failed	2	1	\N	worker	failed	0	3	exit status 3	1798792592474	1798792592498	64
billing	eb7ce682b01e4df69980a8fbecc1d7fb	20270101T083634Z	0	3	0	tick	4	1	\N	worker	succeeded	0	0	\N	1798792594001	1798792594025	37
billing	54a9284d3fa94172a8348a966cc5f907	20270101T083635Z-m1	0	1	0	interrupted	2	1	fetch	worker	succeeded	0	0	\N	1798792595102	1798792595119	40
billing	54a9284d3fa94172a8348a966cc5f907	20270101T083635Z-m1	0	3	0	interrupted	3	1	settle	worker	running	0	\N	\N	1798792595120	\N	\N
billing	54a9284d3fa94172a8348a966cc5f907	20270101T083635Z-m1	1	1	1	interrupted	2	1	fetch	worker	succeeded	0	0	\N	1798792595102	1798792595128	40
billing	54a9284d3fa94172a8348a966cc5f907	20270101T083635Z-m1	1	3	1	interrupted	3	1	settle	worker	running	0	\N	\N	1798792595128	\N	\N
billing	65cc08dfd317485dbe783cbebe3bad87	20270101T083635Z-m1	0	1	0	unheard	1	1	\N	worker	running	0	\N	\N	1798792595658	\N	\N
billing	65cc08dfd317485dbe783cbebe3bad87	20270101T083635Z-m1	1	1	1	unheard	1	1	\N	worker	running	0	\N	\N	1798792595658	\N	\N
billing	eb7ce682b01e4df69980a8fbecc1d7fb	20270101T083636Z	0	5	0	tick	6	1	\N	worker	succeeded	0	0	\N	1798792596001	1798792596021	37
\.


--
-- Data for Name: audit; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.audit (id, at, namespace, actor, address, action, target, result, detail) FROM stdin;
7cb9a0c058ae4c6e9f58a9066da1c5de	1798792590943	billing	admin	127.0.0.1	create-namespace	billing	done	
8f4db50ecd6f4480813a9db521fcf73e	1798792591170	billing	admin	127.0.0.1	drain	retired	done	
c3e6e3987eb42adbbed46f21ff973ce	1798792591508	billing	admin	127.0.0.1	apply	\N	done	jobs disabled, failed, handled, interrupted, nightly, notice, orders, refunds, report, request, revised, stopped, tick, unheard, unplaced, 每台; 17 changes
40d8ce480fec4965b361487118756180	1798792591557	billing	admin	127.0.0.1	apply	ops	done	channel created
dfab79aa58744a0d97416d147fb3267f	1798792591557	billing	admin	127.0.0.1	apply	disabled	done	created, revision 1
c4778e1a1b3440ce88c21f91c8ea590e	1798792591557	billing	admin	127.0.0.1	apply	failed	done	created, revision 1
a67736e431e64a9c9d8791546a5b9c7e	1798792591557	billing	admin	127.0.0.1	apply	handled	done	created, revision 1
d53d212eabc64c12a9105b2472c477e0	1798792591557	billing	admin	127.0.0.1	apply	interrupted	done	created, revision 1
3ab373aba65749a497ca78e1a9341f2c	1798792591557	billing	admin	127.0.0.1	apply	nightly	done	created, revision 1
dc973c87a6f345c49acd74120247600f	1798792591557	billing	admin	127.0.0.1	apply	notice	done	created, revision 1
10e05f6dde234ba69449e4ae9f1b3e84	1798792591557	billing	admin	127.0.0.1	apply	orders	done	created, revision 1
9f96bb85ffdd4a0c8e67d2e7f1b07c48	1798792591557	billing	admin	127.0.0.1	apply	refunds	done	created, revision 1
bac57d5d5b8544519b01470ba718d53b	1798792591557	billing	admin	127.0.0.1	apply	report	done	created, revision 1
59eef8a8f10645dc9c9cd7e76f83226e	1798792591557	billing	admin	127.0.0.1	apply	request	done	created, revision 1
7bac389cd2c24af3a202af5c91f61c47	1798792591557	billing	admin	127.0.0.1	apply	revised	done	created, revision 1
dba10eb9b4bb47ea89fd91c48d354993	1798792591557	billing	admin	127.0.0.1	apply	stopped	done	created, revision 1
1885c82475734c25829b1ffa5d90f39f	1798792591557	billing	admin	127.0.0.1	apply	tick	done	created, revision 1
816589096aa04a618b8e57588ccebbc1	1798792591557	billing	admin	127.0.0.1	apply	unheard	done	created, revision 1
52aef946da0c4dd9a5564fadf3d1ce00	1798792591557	billing	admin	127.0.0.1	apply	unplaced	done	created, revision 1
ed27f58667fa490cb0e5d6c1543460bc	1798792591557	billing	admin	127.0.0.1	apply	每台	done	created, revision 1
dd287ee37e9643e79433c76cc68fee0b	1798792591614	billing	admin	127.0.0.1	disable	disabled	done	updated
62be4605b11248649b277c388c974c2f	1798792591690	billing	admin	127.0.0.1	apply	revised	done	updated, revision 2; env.EDITION
122f62607a374ebd815b4f831b3c94dd	1798792591767	billing	admin	127.0.0.1	apply	revised	done	updated, revision 3; env.EDITION
ac5e616015334760a519267e18ed990f	1798792591930	\N	admin	127.0.0.1	create-token	test-only-viewer	done	role viewer
8be994d0850444ce9a370fdc6cd83aae	1798792591950	billing	admin	127.0.0.1	create-token	test-only-operator	done	role operator; until 2027-04-01T08:36:31Z
dac8b2d365df4ecba17bea9f728192db	1798792591970	\N	admin	127.0.0.1	create-token	test-only-revoked	done	role admin
303fb6d01e5445ec82dab157a5f0d062	1798792591985	\N	admin	127.0.0.1	revoke-token	test-only-revoked	done	
74873c4d3b154125934b3b03908308be	1798792591862	billing	admin	127.0.0.1	rollback	revised	done	to revision 2; updated, revision 4; env.EDITION
b517399e2d684608ac5e738d2fd9707b	1798792591997	billing	admin	127.0.0.1	trigger	revised	done	run 20270101T083632Z-m1
1f518e2560ce436a84f2d88e449ab80c	1798792592128	billing	admin	127.0.0.1	trigger	每台	done	run 20270101T083632Z-m1
869f9bbc8c3e41b6b73990c6850288b4	1798792592206	billing	admin	127.0.0.1	trigger	orders	done	run 20270101T083632Z-m1
93307cf3ea6548c2bd85250e9e073930	1798792592329	billing	admin	127.0.0.1	trigger	stopped	done	run 20270101T083632Z-m1
d6781b3ec7cb497f82110e17576a75fe	1798792592380	billing	admin	127.0.0.1	force-stop	stopped	done	reached 1 shard
73b975ede43c48aab023c1e257dedc5f	1798792592453	billing	admin	127.0.0.1	trigger	failed	done	param ledger; run 20270101T083632Z-m1
65f50c2020a848cda69aa0835bfdc7ae	1798792595057	billing	admin	127.0.0.1	trigger	unplaced	done	param patient; run 20270101T083635Z-m1
aaace7687d1540c0bad7e9795e8bd9a5	1798792595089	billing	admin	127.0.0.1	trigger	interrupted	done	run 20270101T083635Z-m1
d513ebf3bc9e4e3cb3cabb26580ee6ee	1798792595137	billing	admin	127.0.0.1	trigger	interrupted	done	param second; run 20270101T083635Z-m2
7aef80a4105546f193fb2d506aff4bf4	1798792595173	billing	admin	127.0.0.1	trigger	interrupted	done	shards [1]; param third; run 20270101T083635Z-m3
2a04eca6366a40e5897165f4872ff45a	1798792595649	billing	admin	127.0.0.1	trigger	unheard	done	run 20270101T083635Z-m1
ce907119d0d041e19560f353d5b5860c	1798792595676	billing	admin	127.0.0.1	trigger	unheard	done	run 20270101T083635Z-m2
d6253db92d57425ea4e2710b09909450	1798792595710	billing	admin	127.0.0.1	trigger	unheard	done	run 20270101T083635Z-m3
9629d9e68ed740869f0a02132815b8df	1798792595736	billing	admin	127.0.0.1	trigger	unheard	done	run 20270101T083635Z-m4
8c5feb4375e84f7d9eef0415f6e70376	1798792595773	billing	admin	127.0.0.1	trigger	unheard	done	run 20270101T083635Z-m5
ff2e55b2e28a46598ae4d394ef345659	1798792595806	billing	admin	127.0.0.1	trigger	unheard	done	run 20270101T083635Z-m6
cecd22401b00482c946eb785706b6d73	1798792595827	billing	admin	127.0.0.1	trigger	unheard	done	run 20270101T083635Z-m7
51b27f6d00cd492d87d578ce264e8a32	1798792595856	billing	admin	127.0.0.1	trigger	unheard	done	run 20270101T083635Z-m8
e412c81831514a0eb7f047df7ed6e256	1798792595881	billing	admin	127.0.0.1	trigger	unheard	done	run 20270101T083635Z-m9
459d8495ee1745acbdc258085363e677	1798792595922	billing	admin	127.0.0.1	trigger	unheard	done	run 20270101T083635Z-m10
\.


--
-- Data for Name: channels; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.channels (namespace, name, spec) FROM stdin;
billing	ops	{"webhook":{"secret":"ops-url"},"format":"json"}
\.


--
-- Data for Name: deliveries; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.deliveries (id, namespace, channel, notice, at, tries, next_at, sent_at, error) FROM stdin;
cf33afd0acd448a7bd9a0c233e9e296b	billing	ops		1798792595009	1	\N	1798792595018	\N
\.


--
-- Data for Name: forgotten; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.forgotten (namespace, job, first_at, last_at) FROM stdin;
\.


--
-- Data for Name: gaps; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.gaps (namespace, uid, executor, first_at, last_at, loss) FROM stdin;
\.


--
-- Data for Name: identity; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.identity (one, uid, at) FROM stdin;
1	a3cb5b1ee68e49babc5e18dc33d9d554	1798792590639
\.


--
-- Data for Name: incarnations; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.incarnations (namespace, uid, executor, at, session_timeout, state) FROM stdin;
billing	6e7270236b1e42789829da30322b65df	retired	1798792591057	30000	left
billing	b0e3180fa60842658dfd8928f1a2c948	worker	1798792591373	4000	joined
\.


--
-- Data for Name: logs; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.logs (namespace, uid, slot, fence, start, at, bytes) FROM stdin;
billing	eb7ce682b01e4df69980a8fbecc1d7fb	0	1	0	1798792592055	\\x7374617274206f66203230323730313031543038333633325a206f6e20736861726420300a
billing	e9868b8728324a89b8eb4949fd149f4a	0	1	0	1798792592166	\\x74657874206f6e207374616e6461726420696e7075740a65646974696f6e2d32206f66203230323730313031543038333633325a2d6d31206f6e20736861726420300a
billing	b596978d908f4d839e09cb52e86f4fec	0	1	0	1798792592166	\\x7374617274206f66203230323730313031543038333633325a2d6d31206f6e20736861726420300a
billing	3aeca9329ed3485f93a7c72ecf040085	0	1	0	1798792592275	\\x7374617274206f66203230323730313031543038333633325a2d6d31206f6e20736861726420300a
billing	3aeca9329ed3485f93a7c72ecf040085	1	1	0	1798792592275	\\x7374617274206f66203230323730313031543038333633325a2d6d31206f6e20736861726420310a
billing	1014776ccf104a01ab6f109f07707a7d	0	1	0	1798792592385	\\x7374617274206f66203230323730313031543038333633325a2d7531206f6e20736861726420300a
billing	4af2e90398b6473198dd2fc568bbdcb6	0	1	0	1798792592385	\\x7374617274206f66203230323730313031543038333633325a2d6d31206f6e20736861726420300a
billing	4af2e90398b6473198dd2fc568bbdcb6	0	1	40	1798792592493	\\x5b646170686e69735d2073746f7070696e6720286f70657261746f72290a5b646170686e69735d2072756e6e696e67206265666f72655f666f7263655f73746f700a6265666f72652d73746f70206f66203230323730313031543038333633325a2d6d31206f6e20736861726420300a5b646170686e69735d2072756e6e696e6720706f73745f666f7263655f73746f700a61667465722d73746f70206f66203230323730313031543038333633325a2d6d31206f6e20736861726420300a
billing	63adbde3f2394f14aa4db7a40866a7c1	1	1	0	1798792592493	\\x7374617274206f66203230323730313031543038333633325a2d6d31206f6e20736861726420310a
billing	63adbde3f2394f14aa4db7a40866a7c1	0	1	0	1798792592493	\\x7374617274206f66203230323730313031543038333633325a2d6d31206f6e20736861726420300a
billing	63adbde3f2394f14aa4db7a40866a7c1	1	1	40	1798792592604	\\x5b646170686e69735d20657869742073746174757320330a
billing	eb7ce682b01e4df69980a8fbecc1d7fb	0	3	0	1798792594021	\\x7374617274206f66203230323730313031543038333633345a206f6e20736861726420300a
billing	54a9284d3fa94172a8348a966cc5f907	0	1	0	1798792595118	\\x7374617274206f66203230323730313031543038333633355a2d6d31206f6e20736861726420300a
billing	54a9284d3fa94172a8348a966cc5f907	1	1	0	1798792595227	\\x7374617274206f66203230323730313031543038333633355a2d6d31206f6e20736861726420310a
billing	54a9284d3fa94172a8348a966cc5f907	0	3	0	1798792595227	\\x7374617274206f66203230323730313031543038333633355a2d6d31206f6e20736861726420300a
billing	54a9284d3fa94172a8348a966cc5f907	1	3	0	1798792595227	\\x7374617274206f66203230323730313031543038333633355a2d6d31206f6e20736861726420310a
billing	eb7ce682b01e4df69980a8fbecc1d7fb	0	5	0	1798792596022	\\x7374617274206f66203230323730313031543038333633365a206f6e20736861726420300a
\.


--
-- Data for Name: migrations; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.migrations (version) FROM stdin;
1
\.


--
-- Data for Name: revisions; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.revisions (namespace, uid, revision, at, spec, job) FROM stdin;
billing	14d517cd649d4612a075a9284b68f19d	1	1798792591524	{"schedule":"* * * * * ?","command":"./witness start"}	disabled
billing	63adbde3f2394f14aa4db7a40866a7c1	1	1798792591524	{"description":"Fails on its second shard, and leaves a checkpoint","shards":2,"command":"./witness start\\n[ \\"$DAPHNIS_SHARD\\" = 0 ] || [ -e mended ] || { printf 'row %s' 41 >\\"$DAPHNIS_CHECKPOINT\\"; exit 3; }\\n","failover":false,"alerts":{"notify":["ops"],"events":["failed"]}}	failed
billing	7440219824eb4731bc133a71d6b71954	1	1798792591524	{"schedule":"@hourly","shards":4,"handler":{"worker":["python3","billing.py"],"name":"report","isolation":"shared","start_timeout":"2m","idle_timeout":"5m"}}	handled
billing	54a9284d3fa94172a8348a966cc5f907	1	1798792591524	{"description":"Is in its second stage at the crash, with two more runs waiting","shards":["north","süd"],"stages":[{"name":"fetch","command":"./witness start","retry":{"times":1,"backoff":"1s"}},{"name":"settle","command":"./witness start\\nprintf '%s of %s' \\"$PROGRESS\\" \\"$DAPHNIS_SHARD_PARAM\\" >\\"$DAPHNIS_CHECKPOINT\\"\\nuntil [ -e go-on ]; do sleep 0.2; done\\n./witness end\\n","env":{"PROGRESS":"half"},"timeout":"2h"}],"param":"first","stall_timeout":"1h","max_failovers":3}	interrupted
billing	bb970ddc2c5c4eaabed132bfa7d03b1d	1	1798792591524	{"schedule":"0 30 2 ? * MON-FRI","timezone":"Asia/Shanghai","command":"./settle.sh","convention":"saturn","env":{"PASSWORD":{"file":"secrets/password"},"REGION":"010"},"user":"nobody","timeout":"30m","retry":{"times":2,"backoff":"10s"},"overlap":"replace","catch_up":"all","max_lateness":"6h","jitter":"5m","blackout":[{"times":"23:00..01:00"},{"times":"02:00..03:00","dates":"12-24..01-02"}],"alerts":{"notify":["ops"],"events":["failed","skipped","output"],"slower_than":"20m"},"labels":{"team":"billing","tier":"1"}}	nightly
billing	1014776ccf104a01ab6f109f07707a7d	1	1798792591524	{"after":{"any":["orders","refunds"]},"command":"./witness start"}	notice
billing	3aeca9329ed3485f93a7c72ecf040085	1	1798792591525	{"shards":2,"command":["./witness","start"]}	orders
billing	6c6145384c114326a39fc8d5f157ad85	1	1798792591525	{"command":["./witness","start"]}	refunds
billing	a20ab7580d3e4a62ae5405cdc15ee12e	1	1798792591525	{"description":"Has heard from one of its two upstream jobs","after":{"all":["orders","refunds"],"within":"30d"},"command":"./witness start"}	report
billing	3d60c861dfa542c3a61e67ace699e775	1	1798792591525	{"schedule":"*/10 * * * *","http":{"method":"PUT","url":"http://billing.invalid/tick","headers":{"Authorization":{"file":"secrets/tick"},"Content-Type":"application/json"},"body":"{\\"source\\": \\"daphnis\\"}"},"convention":"elasticjob","timeout":"5s"}	request
billing	e9868b8728324a89b8eb4949fd149f4a	1	1798792591525	{"command":"cat; ./witness \\"edition-$EDITION\\"","env":{"EDITION":"1"},"workdir":".","stdin":"text on standard input\\n"}	revised
billing	4af2e90398b6473198dd2fc568bbdcb6	1	1798792591525	{"command":"./witness start; sleep 600","grace":"5s","hooks":{"before_force_stop":"./witness before-stop","post_force_stop":["./witness","after-stop"]}}	stopped
billing	eb7ce682b01e4df69980a8fbecc1d7fb	1	1798792591525	{"schedule":"@every 2s","command":"./witness start","overlap":"queue"}	tick
billing	65cc08dfd317485dbe783cbebe3bad87	1	1798792591525	{"description":"Runs while no server does","shards":2,"command":"until [ -e server-gone ]; do sleep 0.2; done; ./witness start; sleep 0.3"}	unheard
billing	1339485d517845e9b3f53cfe48a4cb83	1	1798792591525	{"description":"Has a run that waits for an executor with a label","command":"./witness start","placement":{"require":{"disk":["ssd","nvme"]},"prefer":{"name":"worker"},"load":2}}	unplaced
billing	b596978d908f4d839e09cb52e86f4fec	1	1798792591547	{"shards":"each_executor","command":"./witness start","placement":{"require":{"zone":["a","b"]}}}	每台
billing	e9868b8728324a89b8eb4949fd149f4a	2	1798792591695	{"command":"cat; ./witness \\"edition-$EDITION\\"","env":{"EDITION":"2"},"workdir":".","stdin":"text on standard input\\n"}	revised
billing	e9868b8728324a89b8eb4949fd149f4a	3	1798792591782	{"command":"cat; ./witness \\"edition-$EDITION\\"","env":{"EDITION":"3"},"workdir":".","stdin":"text on standard input\\n"}	revised
billing	e9868b8728324a89b8eb4949fd149f4a	4	1798792591886	{"command":"cat; ./witness \\"edition-$EDITION\\"","env":{"EDITION":"2"},"workdir":".","stdin":"text on standard input\\n"}	revised
\.


--
-- Data for Name: runs; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.runs (namespace, uid, run, job, begun_at, revision, shards, participants, param) FROM stdin;
billing	e9868b8728324a89b8eb4949fd149f4a	20270101T083632Z-m1	revised	1798792592010	4	1	\N	\N
billing	eb7ce682b01e4df69980a8fbecc1d7fb	20270101T083632Z	tick	1798792592000	1	1	\N	\N
billing	b596978d908f4d839e09cb52e86f4fec	20270101T083632Z-m1	每台	1798792592128	1	1	\N	\N
billing	3aeca9329ed3485f93a7c72ecf040085	20270101T083632Z-m1	orders	1798792592206	1	2	\N	\N
billing	1014776ccf104a01ab6f109f07707a7d	20270101T083632Z-u1	notice	1798792592250	1	1	\N	\N
billing	4af2e90398b6473198dd2fc568bbdcb6	20270101T083632Z-m1	stopped	1798792592330	1	1	\N	\N
billing	63adbde3f2394f14aa4db7a40866a7c1	20270101T083632Z-m1	failed	1798792592454	1	2	\N	ledger
billing	eb7ce682b01e4df69980a8fbecc1d7fb	20270101T083634Z	tick	1798792594000	1	1	\N	\N
billing	1339485d517845e9b3f53cfe48a4cb83	20270101T083635Z-m1	unplaced	1798792595058	1	1	\N	patient
billing	54a9284d3fa94172a8348a966cc5f907	20270101T083635Z-m1	interrupted	1798792595090	1	2	\N	\N
billing	54a9284d3fa94172a8348a966cc5f907	20270101T083635Z-m2	interrupted	1798792595142	1	2	\N	second
billing	54a9284d3fa94172a8348a966cc5f907	20270101T083635Z-m3	interrupted	1798792595174	1	2	1	third
billing	65cc08dfd317485dbe783cbebe3bad87	20270101T083635Z-m1	unheard	1798792595650	1	2	\N	\N
billing	65cc08dfd317485dbe783cbebe3bad87	20270101T083635Z-m2	unheard	1798792595679	1	2	\N	\N
billing	65cc08dfd317485dbe783cbebe3bad87	20270101T083635Z-m3	unheard	1798792595711	1	2	\N	\N
billing	65cc08dfd317485dbe783cbebe3bad87	20270101T083635Z-m4	unheard	1798792595741	1	2	\N	\N
billing	65cc08dfd317485dbe783cbebe3bad87	20270101T083635Z-m5	unheard	1798792595774	1	2	\N	\N
billing	65cc08dfd317485dbe783cbebe3bad87	20270101T083635Z-m6	unheard	1798792595806	1	2	\N	\N
billing	65cc08dfd317485dbe783cbebe3bad87	20270101T083635Z-m7	unheard	1798792595829	1	2	\N	\N
billing	65cc08dfd317485dbe783cbebe3bad87	20270101T083635Z-m8	unheard	1798792595857	1	2	\N	\N
billing	65cc08dfd317485dbe783cbebe3bad87	20270101T083635Z-m9	unheard	1798792595886	1	2	\N	\N
billing	65cc08dfd317485dbe783cbebe3bad87	20270101T083635Z-m10	unheard	1798792595923	1	2	\N	\N
billing	eb7ce682b01e4df69980a8fbecc1d7fb	20270101T083636Z	tick	1798792596000	1	1	\N	\N
\.


--
-- Data for Name: sessions; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.sessions (hash, token_hash, expires_at) FROM stdin;
\.


--
-- Data for Name: shards; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.shards (namespace, uid, run, shard, ord, seq, at, state, cause, stage, checkpoint) FROM stdin;
billing	eb7ce682b01e4df69980a8fbecc1d7fb	20270101T083632Z	0	0	2	1798792592032	succeeded	\N	\N	\N
billing	e9868b8728324a89b8eb4949fd149f4a	20270101T083632Z-m1	0	1	2	1798792592054	succeeded	\N	\N	\N
billing	b596978d908f4d839e09cb52e86f4fec	20270101T083632Z-m1	0	1	2	1798792592157	succeeded	\N	\N	\N
billing	3aeca9329ed3485f93a7c72ecf040085	20270101T083632Z-m1	0	1	2	1798792592232	succeeded	\N	\N	\N
billing	3aeca9329ed3485f93a7c72ecf040085	20270101T083632Z-m1	1	1	2	1798792592239	succeeded	\N	\N	\N
billing	1014776ccf104a01ab6f109f07707a7d	20270101T083632Z-u1	0	1	2	1798792592293	succeeded	\N	\N	\N
billing	4af2e90398b6473198dd2fc568bbdcb6	20270101T083632Z-m1	0	1	3	1798792592430	stopped	force-stopped	\N	\N
billing	63adbde3f2394f14aa4db7a40866a7c1	20270101T083632Z-m1	0	1	2	1798792592491	succeeded	\N	\N	\N
billing	63adbde3f2394f14aa4db7a40866a7c1	20270101T083632Z-m1	1	1	2	1798792592498	failed	exit status 3	\N	cm93IDQx
billing	eb7ce682b01e4df69980a8fbecc1d7fb	20270101T083634Z	0	0	4	1798792594025	succeeded	\N	\N	\N
billing	1339485d517845e9b3f53cfe48a4cb83	20270101T083635Z-m1	0	1	0	1798792595058	queued	\N	\N	\N
billing	54a9284d3fa94172a8348a966cc5f907	20270101T083635Z-m2	0	2	0	1798792595142	queued	\N	\N	\N
billing	54a9284d3fa94172a8348a966cc5f907	20270101T083635Z-m2	1	2	0	1798792595142	queued	\N	\N	\N
billing	54a9284d3fa94172a8348a966cc5f907	20270101T083635Z-m3	1	3	0	1798792595174	queued	\N	\N	\N
billing	54a9284d3fa94172a8348a966cc5f907	20270101T083635Z-m1	0	1	3	1798792595120	running	\N	settle	\N
billing	54a9284d3fa94172a8348a966cc5f907	20270101T083635Z-m1	1	1	3	1798792595128	running	\N	settle	\N
billing	65cc08dfd317485dbe783cbebe3bad87	20270101T083635Z-m2	0	2	0	1798792595679	queued	\N	\N	\N
billing	65cc08dfd317485dbe783cbebe3bad87	20270101T083635Z-m2	1	2	0	1798792595679	queued	\N	\N	\N
billing	65cc08dfd317485dbe783cbebe3bad87	20270101T083635Z-m3	0	3	0	1798792595711	queued	\N	\N	\N
billing	65cc08dfd317485dbe783cbebe3bad87	20270101T083635Z-m3	1	3	0	1798792595711	queued	\N	\N	\N
billing	65cc08dfd317485dbe783cbebe3bad87	20270101T083635Z-m4	0	4	0	1798792595741	queued	\N	\N	\N
billing	65cc08dfd317485dbe783cbebe3bad87	20270101T083635Z-m4	1	4	0	1798792595741	queued	\N	\N	\N
billing	65cc08dfd317485dbe783cbebe3bad87	20270101T083635Z-m5	0	5	0	1798792595774	queued	\N	\N	\N
billing	65cc08dfd317485dbe783cbebe3bad87	20270101T083635Z-m5	1	5	0	1798792595774	queued	\N	\N	\N
billing	65cc08dfd317485dbe783cbebe3bad87	20270101T083635Z-m6	0	6	0	1798792595806	queued	\N	\N	\N
billing	65cc08dfd317485dbe783cbebe3bad87	20270101T083635Z-m6	1	6	0	1798792595806	queued	\N	\N	\N
billing	65cc08dfd317485dbe783cbebe3bad87	20270101T083635Z-m7	0	7	0	1798792595829	queued	\N	\N	\N
billing	65cc08dfd317485dbe783cbebe3bad87	20270101T083635Z-m7	1	7	0	1798792595829	queued	\N	\N	\N
billing	65cc08dfd317485dbe783cbebe3bad87	20270101T083635Z-m8	0	8	0	1798792595857	queued	\N	\N	\N
billing	65cc08dfd317485dbe783cbebe3bad87	20270101T083635Z-m8	1	8	0	1798792595857	queued	\N	\N	\N
billing	65cc08dfd317485dbe783cbebe3bad87	20270101T083635Z-m9	0	9	0	1798792595886	queued	\N	\N	\N
billing	65cc08dfd317485dbe783cbebe3bad87	20270101T083635Z-m9	1	9	0	1798792595886	queued	\N	\N	\N
billing	65cc08dfd317485dbe783cbebe3bad87	20270101T083635Z-m10	0	10	0	1798792595923	queued	\N	\N	\N
billing	65cc08dfd317485dbe783cbebe3bad87	20270101T083635Z-m10	1	10	0	1798792595923	queued	\N	\N	\N
billing	65cc08dfd317485dbe783cbebe3bad87	20270101T083635Z-m1	0	1	1	1798792595658	running	\N	\N	\N
billing	65cc08dfd317485dbe783cbebe3bad87	20270101T083635Z-m1	1	1	1	1798792595658	running	\N	\N	\N
billing	eb7ce682b01e4df69980a8fbecc1d7fb	20270101T083636Z	0	0	6	1798792596021	succeeded	\N	\N	\N
\.


--
-- Data for Name: signals; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.signals (namespace, id, event, subject, times, run, detail, log, at, counted_at) FROM stdin;
billing	63adbde3f2394f14aa4db7a40866a7c1.1.2.failed	failed	failed	1	20270101T083632Z-m1	shard 1 on worker: exit status 3	63adbde3f2394f14aa4db7a40866a7c1.1.1	1798792592498	1798792592990
\.


--
-- Data for Name: stretches; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.stretches (namespace, uid, series, last_at, shard, first_at, run, fires, at, state, cause) FROM stdin;
\.


--
-- Data for Name: switches; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.switches (namespace, uid, at, state) FROM stdin;
billing	14d517cd649d4612a075a9284b68f19d	1798792591524	enabled
billing	63adbde3f2394f14aa4db7a40866a7c1	1798792591524	enabled
billing	7440219824eb4731bc133a71d6b71954	1798792591524	disabled
billing	54a9284d3fa94172a8348a966cc5f907	1798792591524	enabled
billing	bb970ddc2c5c4eaabed132bfa7d03b1d	1798792591524	disabled
billing	1014776ccf104a01ab6f109f07707a7d	1798792591524	enabled
billing	3aeca9329ed3485f93a7c72ecf040085	1798792591525	enabled
billing	6c6145384c114326a39fc8d5f157ad85	1798792591525	enabled
billing	a20ab7580d3e4a62ae5405cdc15ee12e	1798792591525	enabled
billing	3d60c861dfa542c3a61e67ace699e775	1798792591525	disabled
billing	e9868b8728324a89b8eb4949fd149f4a	1798792591525	enabled
billing	4af2e90398b6473198dd2fc568bbdcb6	1798792591525	enabled
billing	eb7ce682b01e4df69980a8fbecc1d7fb	1798792591525	enabled
billing	65cc08dfd317485dbe783cbebe3bad87	1798792591525	enabled
billing	1339485d517845e9b3f53cfe48a4cb83	1798792591525	enabled
billing	b596978d908f4d839e09cb52e86f4fec	1798792591547	enabled
billing	14d517cd649d4612a075a9284b68f19d	1798792591615	disabled
\.


--
-- Data for Name: tokens; Type: TABLE DATA; Schema: public; Owner: -
--

COPY public.tokens (name, hash, role, namespace, created_by, created_at, expires_at) FROM stdin;
test-only-viewer	9deac32730c495772759d4920641218e5cb90fe5fc476279cbb8b50d747f6c60	viewer	\N	admin	1798792591930	\N
test-only-operator	6122ee522a941b99f1cab1d2553ee0329c21bc86a3cb3f788ef686ee5c7742d0	operator	billing	admin	1798792591950	1806568591950
\.


--
-- Name: activity activity_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.activity
    ADD CONSTRAINT activity_pkey PRIMARY KEY (namespace, at);


--
-- Name: alert_passes alert_passes_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.alert_passes
    ADD CONSTRAINT alert_passes_pkey PRIMARY KEY (namespace);


--
-- Name: alerts alerts_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.alerts
    ADD CONSTRAINT alerts_pkey PRIMARY KEY (namespace, id);


--
-- Name: attempts attempts_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.attempts
    ADD CONSTRAINT attempts_pkey PRIMARY KEY (namespace, run, uid, shard, fence);


--
-- Name: audit audit_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.audit
    ADD CONSTRAINT audit_pkey PRIMARY KEY (id);


--
-- Name: channels channels_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.channels
    ADD CONSTRAINT channels_pkey PRIMARY KEY (namespace, name);


--
-- Name: deliveries deliveries_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.deliveries
    ADD CONSTRAINT deliveries_pkey PRIMARY KEY (id);


--
-- Name: forgotten forgotten_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.forgotten
    ADD CONSTRAINT forgotten_pkey PRIMARY KEY (namespace, job);


--
-- Name: gaps gaps_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.gaps
    ADD CONSTRAINT gaps_pkey PRIMARY KEY (namespace, uid);


--
-- Name: identity identity_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.identity
    ADD CONSTRAINT identity_pkey PRIMARY KEY (one);


--
-- Name: incarnations incarnations_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.incarnations
    ADD CONSTRAINT incarnations_pkey PRIMARY KEY (namespace, uid);


--
-- Name: logs logs_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.logs
    ADD CONSTRAINT logs_pkey PRIMARY KEY (namespace, uid, slot, fence, start);


--
-- Name: migrations migrations_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.migrations
    ADD CONSTRAINT migrations_pkey PRIMARY KEY (version);


--
-- Name: revisions revisions_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.revisions
    ADD CONSTRAINT revisions_pkey PRIMARY KEY (namespace, uid, revision);


--
-- Name: runs runs_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.runs
    ADD CONSTRAINT runs_pkey PRIMARY KEY (namespace, run, uid);


--
-- Name: sessions sessions_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.sessions
    ADD CONSTRAINT sessions_pkey PRIMARY KEY (hash);


--
-- Name: shards shards_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.shards
    ADD CONSTRAINT shards_pkey PRIMARY KEY (namespace, run, uid, shard);


--
-- Name: signals signals_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.signals
    ADD CONSTRAINT signals_pkey PRIMARY KEY (namespace, id);


--
-- Name: stretches stretches_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.stretches
    ADD CONSTRAINT stretches_pkey PRIMARY KEY (namespace, uid, series, last_at, shard);


--
-- Name: switches switches_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.switches
    ADD CONSTRAINT switches_pkey PRIMARY KEY (namespace, uid, at, state);


--
-- Name: tokens tokens_hash_key; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.tokens
    ADD CONSTRAINT tokens_hash_key UNIQUE (hash);


--
-- Name: tokens tokens_pkey; Type: CONSTRAINT; Schema: public; Owner: -
--

ALTER TABLE ONLY public.tokens
    ADD CONSTRAINT tokens_pkey PRIMARY KEY (name);


--
-- Name: alerts_by_time; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX alerts_by_time ON public.alerts USING btree (namespace, first_at);


--
-- Name: alerts_live; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX alerts_live ON public.alerts USING btree (namespace) WHERE (is_live = 1);


--
-- Name: attempts_unfinished; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX attempts_unfinished ON public.attempts USING btree (namespace, started_at) WHERE (ended_at IS NULL);


--
-- Name: audit_by_namespace; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX audit_by_namespace ON public.audit USING btree (namespace, at, id);


--
-- Name: audit_by_time; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX audit_by_time ON public.audit USING btree (at, id);


--
-- Name: deliveries_by_channel; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX deliveries_by_channel ON public.deliveries USING btree (namespace, channel, at);


--
-- Name: deliveries_pending; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX deliveries_pending ON public.deliveries USING btree (namespace, channel, at) WHERE (next_at IS NOT NULL);


--
-- Name: incarnations_joined; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX incarnations_joined ON public.incarnations USING btree (namespace) WHERE (state = 'joined'::text);


--
-- Name: logs_by_time; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX logs_by_time ON public.logs USING btree (namespace, at);


--
-- Name: runs_by_job; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX runs_by_job ON public.runs USING btree (namespace, job, begun_at);


--
-- Name: runs_by_time; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX runs_by_time ON public.runs USING btree (namespace, begun_at);


--
-- Name: shards_queued; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX shards_queued ON public.shards USING btree (namespace) WHERE (state = 'queued'::text);


--
-- Name: signals_uncounted; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX signals_uncounted ON public.signals USING btree (namespace, at) WHERE (counted_at IS NULL);


--
-- Name: stretches_by_run; Type: INDEX; Schema: public; Owner: -
--

CREATE INDEX stretches_by_run ON public.stretches USING btree (namespace, run, uid);


--
-- PostgreSQL database dump complete
--


