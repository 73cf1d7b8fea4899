/*
 * reason.h
 *		Why a backfill's workers start no run, for waiting_code and waiting_on.
 *
 * These are the reasons that only a process can know. What the tables show is put into words by
 * the view backfill_state, and by the functions that park a run.
 */
#ifndef BACKFILL_REASON_H
#define BACKFILL_REASON_H

#define MAX_REASON_BYTES 256

typedef enum WaitKind
{
	WAIT_NONE,
	WAIT_CRASHES,
	WAIT_GENTLE,
	WAIT_HOLD_WHILE,
	WAIT_LOCK,
	WAIT_MAX_WORKER_PROCESSES,
	WAIT_MAX_WORKERS,
	WAIT_OVERLAP,
	WAIT_REPLICA_LAG,
	WAIT_RESOURCES
} WaitKind;

/* It has no pointers, since workers keep theirs in shared memory. All zeroes is no reason. */
typedef struct Reason
{
	WaitKind kind;
	char words[MAX_REASON_BYTES];
} Reason;

extern Reason reason_make(WaitKind kind, const char *words);

/* Its waiting_code, or NULL. */
extern const char *reason_code(const Reason *reason);

/* Whether time spent so is left out of the pace that "eta" goes by. */
extern bool reason_is_standstill(const Reason *reason);

#endif
