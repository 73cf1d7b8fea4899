/*
 * gates.h
 *		The conditions under which a run does not start: max_replica_lag, hold_while and wait_for.
 */
#ifndef BACKFILL_GATES_H
#define BACKFILL_GATES_H

#include "utils/timestamp.h"

#include "queue/definition.h"
#include "runner/process.h"
#include "runner/sandbox.h"

/*
 * The watcher asks many backfills' queries in turn, and gives each this long. Workers leave one to
 * it only if it has taken less than half of that.
 */
#define WATCHER_PATIENCE SECOND

static inline bool
gate_is_quick(TimestampTz asked_at)
{
	return GetCurrentTimestamp() - asked_at < WATCHER_PATIENCE / 2;
}

/* Whether a standby is further behind than so many microseconds. 0 is no limit. */
extern bool gate_replica_lags(int64 max_replica_lag);

/*
 * Ask a query within a sandbox. It does not queue for a lock: a loader that holds one for an hour
 * would tie up a process for each backfill that reads its table. gate_met_lock tells that failure
 * from others, and means to go on waiting.
 */
extern bool gate_query_holds(const char *what, const char *query, Jsonb *params,
							 const RunValues *values);
extern bool gate_met_lock(Failure failure);

typedef struct Answer
{
	bool is_true;
	Failure failure; /* its error is NULL unless the query failed */
} Answer;

/* The rest is called between transactions, by a process that is connected as the owner. */

/* Ask hold_while, or with an asset and a run's values its wait_for. Nothing is recorded. */
extern Answer gate_ask(const Definition *definition, const Asset *asset, const RunValues *values,
					   int64 timeout);

/* What an answer of hold_while means, in words for waiting_on; NULL if runs may start. */
extern const char *gate_describe_hold(Answer answer);

#endif
