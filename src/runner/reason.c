/*
 * reason.c
 *		Why a backfill's workers start no run, for waiting_code and waiting_on.
 */
#include "postgres.h"

#include "clip.h"
#include "runner/reason.h"

/* Resting, and taking turns with other backfills, will go on to the end and so are part of the
 * pace. */
static const struct
{
	const char *code;
	bool is_standstill;
} kinds[] = {
	[WAIT_NONE] = {NULL, false},
	[WAIT_CRASHES] = {"crashes", true},
	[WAIT_GENTLE] = {"gentle", false},
	[WAIT_HOLD_WHILE] = {"hold_while", true},
	[WAIT_LOCK] = {"lock", true},
	[WAIT_MAX_WORKER_PROCESSES] = {"max_worker_processes", false},
	[WAIT_MAX_WORKERS] = {"max_workers", false},
	[WAIT_OVERLAP] = {"overlap", true},
	[WAIT_REPLICA_LAG] = {"replica_lag", true},
	[WAIT_RESOURCES] = {"resources", true},
};

Reason
reason_make(WaitKind kind, const char *words)
{
	Reason reason = {.kind = kind};

	Assert((kind == WAIT_NONE) == (words[0] == '\0'));
	clip_copy(reason.words, words, MAX_REASON_BYTES);
	return reason;
}

const char *
reason_code(const Reason *reason)
{
	return kinds[reason->kind].code;
}

bool
reason_is_standstill(const Reason *reason)
{
	return kinds[reason->kind].is_standstill;
}
